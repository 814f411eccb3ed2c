"""How runs get their places."""

from django_plaxqueue import get_queue
from tests.waiting import wait_until
from tests.worker.jobs import reaches, send_many, states


def test_a_busy_job_costs_none_that_was_claimed_with_it_its_share_of_a_rate(fleet):
    fleet.handlers = "tests.worker.site.gil"
    get_queue("gil").configure(rate="3/1h")
    fleet.start("--concurrency", 3)
    reaches("done", *send_many("meeting", 3))

    ids = send_many("gil", 3)

    wait_until(lambda: ("done", 1) in (now := states(*ids)) and ("leased", 1) not in now)
    assert states(*ids) == {("done", 1): 3}
