"""The claim loop, in the test's own process."""

from contextlib import closing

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
