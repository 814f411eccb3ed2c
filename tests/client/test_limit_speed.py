"""How many jobs a worker's claim gets from a limited queue, and in how many statements."""

import pytest

from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from tests.client.helpers import fill, pass_time, statements


def prefetching(queue, **fields):
    return claim(queue._address(), Request(500, 30, **{"free": 2, "start_within": 0.5} | fields))


def counted(queue, **fields):
    """How many jobs a claim gets, and how many statements it makes."""
    with statements() as seen:
        found = prefetching(queue, **fields)
    return len(found.rows), len([text for text in seen if "SAVEPOINT" not in text])


@pytest.mark.parametrize("tenant", [None, "acme"])
@pytest.mark.parametrize(
    ("limits", "fields", "claimed"),
    [
        ({"rate": "1000000/1s"}, {}, 100),
        ({"rate": "200/1h"}, {}, 40),
        ({"rate": "200/1h"}, {"soon": 400}, 40),
        ({"max_in_flight": 20}, {}, 10),
        ({"max_in_flight": 20}, {"soon": 13}, 15),
        ({"max_in_flight": 20}, {"soon": 400}, 20),
        ({"max_in_flight": 20}, {"start_within": None}, 2),
    ],
)
def test_a_queue_and_a_tenant_prefetch_by_one_rule(queue, tenant, limits, fields, claimed):
    queue.configure(tenant=tenant, **limits)
    fill(queue, 100, tenant=tenant)
    assert len(prefetching(queue, **fields).rows) == claimed


def test_a_limited_queue_gives_nothing_to_a_worker_with_no_free_place(queue):
    queue.configure(rate="1000000/1s")
    fill(queue, 5)
    found = prefetching(queue, free=0)
    assert (found.rows, found.blocker) == ([], Blocker.NO_ROOM)


def test_a_prefetched_job_counts_against_the_queues_rate_until_a_window_after_its_latest_start(queue):
    queue.configure(rate="50/1h")
    fill(queue, 120)
    assert len(prefetching(queue, start_within=600).rows) == 10
    assert len(queue.take(100)) == 40
    pass_time(3600)
    assert len(queue.take(100)) == 42
    pass_time(600)
    assert len(queue.take(100)) == 8


def test_a_claim_that_reaches_max_in_flight_says_to_wait(queue):
    queue.configure(max_in_flight=3)
    fill(queue, 5)
    assert [prefetching(queue).wait is None for _ in range(2)] == [True, False]


def test_a_claim_that_goes_on_with_a_limited_queue_takes_four_statements(queue):
    queue.configure(max_in_flight=1000, rate="1000000/1s")
    fill(queue, 50)
    assert counted(queue, limited=True, priority=0) == (50, 4)


def test_a_claim_that_expects_limits_finds_that_they_were_lifted_or_that_the_queue_is_held(queue):
    fill(queue, 50)
    queue.hold()
    assert prefetching(queue, limited=True, priority=0).blocker == Blocker.HELD
    queue.release()
    assert len(prefetching(queue, limited=True, priority=0).rows) == 50


def test_the_next_job_of_a_freed_key_takes_two_statements(queue):
    fill(queue, 2, concurrency_key="k")
    queue.take()
    assert counted(queue, freed_keys=True) == (1, 2)


def test_a_claim_that_starts_with_the_keys_also_admits_those_that_it_frees(queue):
    fill(queue, 2, concurrency_key="k", max_attempts=1)
    queue.receive()
    pass_time(30)
    assert len(prefetching(queue, freed_keys=True).rows) == 1
