"""Running due jobs in the calling thread."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass

from django.db import connections
from django.db.transaction import get_rollback, set_rollback
from psycopg.pq import TransactionStatus

from django_plaxqueue.client import schedules
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.receiving import require_no_transaction
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store import callbacks
from django_plaxqueue.store.db.database import in_test, write_alias
from django_plaxqueue.store.jobs.leases import UNSEEN_LEASE
from django_plaxqueue.store.statements import actor
from django_plaxqueue.values import durations, job_options, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.worker import maintenance, reporting
from django_plaxqueue.worker.attempt import Run
from django_plaxqueue.worker.completer import Completer
from django_plaxqueue.worker.connection import Unreachable, WorkerConnection, transaction_status
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.fetcher import Fetcher, Room
from django_plaxqueue.worker.follow_ups import FollowUps
from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.handlers import NOT_LOADED, discover
from django_plaxqueue.worker.options import worker_name
from django_plaxqueue.worker.renewal import TICK, Renewal
from django_plaxqueue.worker.routes import EVERY, Routes
from django_plaxqueue.worker.shared import SharedAttempts


@dataclass(frozen=True, slots=True)
class Drained:
    """How many runs ended in each way."""

    done: int = 0
    retried: int = 0
    dead: int = 0
    #: By the handler itself, in whatever way it chose.
    settled: int = 0


def drain(*queues: str | Queue, limit: Duration | None = "25s", using: str | None = None) -> Drained:
    """Run the due jobs of these queues, or of all that have a handler or a task.

    It starts no job after `limit`. Due schedules fire first, and retention gets any time that is left.
    """
    seconds = durations.LONGEST if limit is None else durations.seconds(limit, "limit")
    return run_due_jobs(queues, seconds, using)


adrain = twin(drain)


def run_due_jobs(
    queues: Sequence[str | Queue],
    seconds: float,
    using: str | None,
    on_error: Callable[[BaseException], None] = lambda error: None,
) -> Drained:
    """`on_error` is called with each exception of a job."""
    deadline, counts = time.monotonic() + seconds, Counter[str]()
    for alias, routes in _routes(queues, using).items():
        schedules.sync_schedules(alias, partial=True)
        while schedules.run_due(alias) == 0 and time.monotonic() < deadline:
            pass
        counts += copy_context().run(_drain, routes, deadline, on_error)
        for _ in maintenance.upkeep(alias):
            if time.monotonic() > deadline:
                break
    return Drained(**counts)


def _routes(queues: Sequence[str | Queue], using: str | None) -> dict[str, list[Routes]]:
    """By database alias."""
    names = [scalars.name(queue, "queue") for queue in queues if not isinstance(queue, Queue)]
    tasks = discover()
    found: defaultdict[str, list[Routes]] = defaultdict(list)
    if names or not queues:
        found[write_alias(using)].append(Routes(write_alias(using), tasks, names))
    for queue in queues:
        if isinstance(queue, Queue):
            alias, primitive = queue.locator.resolve()
            found[alias].append(Routes(alias, tasks, [queue.name], EVERY, str(primitive)))
    for alias, some in found.items():
        require_no_transaction(alias, "drain()")
        for routes in some:
            if routes.queues:
                routes.require_work()
    return found


def _drain(routes: list[Routes], deadline: float, on_error: Callable[[BaseException], None]) -> Counter[str]:
    using, name, shared = routes[0].using, worker_name(), SharedAttempts.private(scalars.MAX_BATCH)
    callbacks.runner.set(reporting.call_safely)

    def failed(error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        on_error(error)

    executor = Executor(routes[0].tasks, failed)
    # No other connection can see a test's jobs, so none could renew them.
    fetcher = Fetcher(routes, name, shared, ahead=False, lease=UNSEEN_LEASE if in_test(using) else None)
    completer = Completer(shared, executor.progress, fetcher.stored, wait_for_locks=True)
    follow_ups, ran_since_poll = [FollowUps(each) for each in routes], False
    with _renewing(Renewal(using, shared)), closing(executor.progress), job_options.lifted():
        # Also first, or a backlog that outlasts every drain would keep the callbacks waiting for ever.
        while any(each.run().more for each in follow_ups) and time.monotonic() < deadline:
            pass
        while time.monotonic() < deadline:
            if runs := fetcher.fetch(Room(places=1, free=1, waiting=0)):
                _run_all(runs, executor, completer, name)
                ran_since_poll = True
            elif runs is None and not ran_since_poll and not any(each.run().changed for each in follow_ups):
                break
            elif runs is None:
                fetcher.poll_at, ran_since_poll = 0.0, False
    return completer.counts


def _run_all(runs: list[Run], executor: Executor, completer: Completer, name: str) -> None:
    for run in runs:
        for attempt in run:
            attempt.give_back()  # What becomes of it if the caller is interrupted before the job ends.
        completer.add(run)
    try:
        for run in runs:
            with _protecting_test(run[0].route.address.using):
                copy_context().run(_run, run, executor, name)
    finally:
        while completer.ended:
            completer.store()


def _run(run: Run, executor: Executor, name: str) -> None:
    actor.set(f"worker:{name}")
    if run[0].handler is not NOT_LOADED or executor.load_task(run[0]):
        own = HandlerConnections()
        executor.run_here(run, own, own.refuse_open_transaction)


@contextmanager
def _protecting_test(using: str) -> Iterator[None]:
    """In a TestCase, keep a handler's failed query from breaking the test's transaction."""
    if not in_test(using):
        yield
        return
    # Not atomic(), inside which the handler could not call receive() or open a durable block.
    _execute(using, "SAVEPOINT plaxqueue_job")
    try:
        yield
    finally:
        if get_rollback(using) or transaction_status(connections[using]) == TransactionStatus.INERROR:
            set_rollback(False, using)
            _execute(using, "ROLLBACK TO plaxqueue_job")
        _execute(using, "RELEASE plaxqueue_job")


def _execute(using: str, sql: str) -> None:
    with connections[using].cursor() as cursor:
        cursor.execute(sql)


@contextmanager
def _renewing(renewal: Renewal) -> Iterator[None]:
    over = threading.Event()

    def renew() -> None:
        with closing(WorkerConnection(renewal.using)) as connection:
            while not over.wait(TICK):
                if renewal.needed():
                    with suppress(Unreachable):
                        connection.call(renewal.run)

    thread = threading.Thread(target=renew, name="plaxqueue-renewal", daemon=True)
    if not in_test(renewal.using):
        thread.start()
    try:
        yield
    finally:
        over.set()
        if thread.is_alive():
            thread.join()
