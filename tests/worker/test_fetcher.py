"""The claim loop, in the test's own process."""

from collections import Counter
from contextlib import closing

from django_plaxqueue import Message, get_queue, handler
from django_plaxqueue.store.db import session
from django_plaxqueue.store.db.database import execute, transaction
from django_plaxqueue.worker import fetcher
from django_plaxqueue.worker.connection import WorkerConnection
from django_plaxqueue.worker.routes import Routes
from django_plaxqueue.worker.shared import SharedAttempts
from tests.client.helpers import Session


def test_a_stalled_poll_does_not_put_off_the_next_but_slow_ones_do(db, monkeypatch):
    loop = fetcher.Fetcher([Routes("default", None)], "worker", SharedAttempts.private(1), in_worker=True)

    def pause_after_a_poll(started, ended):
        monkeypatch.setattr(fetcher, "monotonic", iter([started, started, ended]).__next__)
        loop.fetch(fetcher.Room(1, 1, 0))
        return loop.poll_at - ended

    assert [pause_after_a_poll(0, 20), pause_after_a_poll(30, 50)] == [1, 100]


def test_slow_claims_over_tenants_leave_a_plain_queue_as_much_time(db, no_handlers, monkeypatch):
    costs, spent, claim = {"plain": 0.001, "tenants": 0.005}, Counter(), fetcher.claim
    for name in costs:
        handler(name)(lambda job: None)
    get_queue("plain").send_batch(Message(n) for n in range(50))
    get_queue("tenants").send_batch(Message(n, tenant=n) for n in range(50))
    loop = fetcher.Fetcher([Routes("default", None)], "worker", SharedAttempts.private(50), in_worker=True)

    def timed_claim(address, request):
        spent[address.queue] += costs[address.queue]
        return claim(address, request)

    monkeypatch.setattr(fetcher, "claim", timed_claim)
    monkeypatch.setattr(fetcher, "monotonic", spent.total)
    for _ in range(40):
        loop.fetch(fetcher.Room(1, 1, 0))

    assert 0.6 < spent["plain"] / spent["tenants"] < 1.5


def test_a_workers_own_connection_is_at_read_committed_with_no_statement_to_say_so(
    transactional_db, monkeypatch
):
    def isolation():
        with closing(WorkerConnection("default")) as own:
            own.call(lambda: None)
            monkeypatch.setattr(session, "run_unwatched", None)
            with transaction("default"):
                return execute("default", "SELECT current_setting('transaction_isolation')")

    with closing(Session()) as thread:
        assert thread.run(isolation) == [("read committed",)]
