"""Running due jobs in the calling thread."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass

from django_plaxqueue.client import schedules
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.receiving import require_no_transaction
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store import site_code
from django_plaxqueue.store.db.database import in_test, write_alias
from django_plaxqueue.store.jobs.leases import UNSEEN_LEASE
from django_plaxqueue.values import durations, job_options, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.worker import maintenance, reporting
from django_plaxqueue.worker.completer import Completer
from django_plaxqueue.worker.connection import Unreachable, WorkerConnection
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.fetcher import Fetcher, Room
from django_plaxqueue.worker.follow_ups import FollowUps
from django_plaxqueue.worker.handlers import discover
from django_plaxqueue.worker.inline import Inline
from django_plaxqueue.worker.options import worker_name
from django_plaxqueue.worker.renewal import TICK, Renewal
from django_plaxqueue.worker.routes import EVERY, Routes
from django_plaxqueue.worker.shared import SharedAttempts

#: So many claims are of one run each. A small drain is quick anyway, and keeps to the exact order.
ONE_BY_ONE = 50
#: After that, so many more quick runs may share a claim. A crash costs each of them an attempt.
AHEAD = 19
#: Those that have not started this soon go back.
START_WITHIN = 0.1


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
    return run_due_jobs(queues, seconds, using, ahead=AHEAD)


adrain = twin(drain)


def run_due_jobs(
    queues: Sequence[str | Queue],
    seconds: float,
    using: str | None,
    on_error: Callable[[BaseException], None] = lambda error: None,
    ahead: int = 0,
) -> Drained:
    """`on_error` is called with each exception of a job. `ahead` is how many quick runs may be prefetched."""
    deadline, counts = time.monotonic() + seconds, Counter[str]()
    for alias, routes in _routes(queues, using).items():
        schedules.sync_schedules(alias, partial=True)
        while schedules.run_due(alias) == 0 and time.monotonic() < deadline:
            pass
        counts += copy_context().run(_drain, routes, deadline, on_error, 0 if in_test(alias) else ahead)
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


def _drain(
    routes: list[Routes], deadline: float, on_error: Callable[[BaseException], None], ahead: int
) -> Counter[str]:
    using, name, shared = routes[0].using, worker_name(), SharedAttempts.private(scalars.MAX_BATCH)
    site_code.runner.set(reporting.call_safely)

    def failed(error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        on_error(error)

    executor = Executor(routes[0].tasks, failed)
    # No other connection can see a test's jobs, so none could renew them.
    fetcher = Fetcher(routes, name, shared, in_worker=False, lease=UNSEEN_LEASE if in_test(using) else None)
    completer = Completer(shared, executor.progress, fetcher.stored, wait_for_locks=True)
    inline, renewal = Inline(executor, completer, name), Renewal(using, shared)
    follow_ups, ran_since_poll = [FollowUps(each) for each in routes], False
    room, claims = Room(places=1, free=1, waiting=0, ahead=0), 0
    with closing(executor.progress), job_options.lifted(), ExitStack() as threads:
        if not in_test(using):
            threads.enter_context(_in_background("renewal", using, renewal.needed, renewal.run))
        # Also first, or a backlog that outlasts every drain would keep the callbacks waiting for ever.
        while any(each.run().more for each in follow_ups) and time.monotonic() < deadline:
            pass
        while time.monotonic() < deadline:
            if runs := fetcher.fetch(room):
                inline.run_all(
                    runs, min(deadline, time.monotonic() + START_WITHIN) if room.ahead else deadline
                )
                ran_since_poll, claims = True, claims + 1
                if ahead and claims == ONE_BY_ONE:
                    room = room._replace(ahead=ahead)
                    # Not the renewal's thread, since storing an outcome may wait for a lock.
                    threads.enter_context(_in_background("completer", using, inline.is_late, inline.flush))
            elif runs is None and not ran_since_poll and not any(each.run().changed for each in follow_ups):
                break
            elif runs is None:
                fetcher.poll_at, ran_since_poll = 0.0, False
    return completer.counts


@contextmanager
def _in_background(
    name: str, using: str, needed: Callable[[], bool], work: Callable[[], None]
) -> Iterator[None]:
    """During the block, do some work whenever it is needed, on a thread with a connection of its own."""
    over = threading.Event()

    def watch() -> None:
        with closing(WorkerConnection(using)) as connection:
            while not over.wait(TICK):
                if needed():
                    with suppress(Unreachable):
                        connection.call(work)

    thread = threading.Thread(target=copy_context().run, args=(watch,), name=f"plaxqueue-{name}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
