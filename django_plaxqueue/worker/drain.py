"""Running due jobs in the calling thread."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass

from asgiref.sync import async_to_sync
from django.db import connections
from django.db.transaction import atomic, set_rollback
from psycopg.pq import TransactionStatus

from django_plaxqueue.client import schedules
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.receiving import require_no_transaction
from django_plaxqueue.client.taking import UNSEEN_LEASE
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import NotFound, Paused
from django_plaxqueue.store.db.database import in_test, write_alias
from django_plaxqueue.store.jobs import due
from django_plaxqueue.store.jobs.claim import Request, claim
from django_plaxqueue.store.statements import actor
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.worker import board, chores
from django_plaxqueue.worker.desk import Desk, Run
from django_plaxqueue.worker.executor import run_async, run_sync
from django_plaxqueue.worker.handlers import discover
from django_plaxqueue.worker.hygiene import Hygiene
from django_plaxqueue.worker.link import Link, Unreachable
from django_plaxqueue.worker.options import worker_name
from django_plaxqueue.worker.renewal import TICK, Renewal
from django_plaxqueue.worker.routes import EVERY, Route, Routes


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
    deadline = time.monotonic() + (
        durations.LONGEST if limit is None else durations.with_unit(limit, "limit")
    )
    names = [scalars.name(queue, "queue") for queue in queues if not isinstance(queue, Queue)]
    tasks = discover()
    plans: defaultdict[str, list[Routes]] = defaultdict(list)
    if names or not queues:
        plans[write_alias(using)].append(Routes(write_alias(using), tasks, names))
    for queue in queues:
        if isinstance(queue, Queue):
            alias, primitive = queue.locator.resolve()
            plans[alias].append(Routes(alias, tasks, [queue.name], EVERY, str(primitive)))
    for alias, plan in plans.items():
        require_no_transaction(alias, "drain()")
        for routes in plan:
            if routes.queues:
                routes.require_work()

    desk = Desk(board.Board(bytearray(board.size(scalars.MAX_BATCH))), tasks, patient=True)
    with closing(desk):
        for alias, plan in plans.items():
            schedules.sync_schedules(alias, partial=True)
            schedules.run_due(alias)
            _drain(alias, plan, desk, deadline)
            for _ in chores.tidy(alias):
                if time.monotonic() > deadline:
                    break
    return Drained(**desk.counts)


adrain = twin(drain)


def _drain(using: str, plan: list[Routes], desk: Desk, deadline: float) -> None:
    name, ran = worker_name(), True
    with _renewing(Renewal(using, name, desk.board)):
        while ran and time.monotonic() < deadline:
            lanes = [lane for lane in due.lanes(using, 0) if lane.wait <= 0]
            turns = deque(
                dict.fromkeys(route for lane in lanes for routes in plan for route in routes.of(lane))
            )
            # Look again now and then, so that a long queue does not hide one that has just come due.
            ran, until = False, min(deadline, time.monotonic() + 1)
            while turns and time.monotonic() < (until if ran else deadline):
                route = turns.popleft()
                if _run_one(desk, route, name):
                    ran = True
                    turns.append(route)


def _run_one(desk: Desk, route: Route, worker: str) -> bool:
    using, count = route.address.using, (route.handler and route.handler.batch) or 1
    # No other connection can see a test's jobs, so none could renew them.
    lease = UNSEEN_LEASE if in_test(using) else route.lease
    claimed_at = time.monotonic()
    try:
        rows = claim(route.address, Request(count, lease, route.handler is None, worker, busy=False)).rows
    except (Paused, NotFound):
        return False
    runs = deque(desk.take_in(route, rows, claimed_at))
    try:
        while runs:
            with _protected(using):
                copy_context().run(_run, desk, runs.popleft(), worker)
    finally:
        desk.give_back(runs)
        while desk.endings:
            desk.store()
    return bool(rows)


def _run(desk: Desk, run: Run, worker: str) -> None:
    actor.set(f"worker:{worker}")
    if run[0].is_async:
        async_to_sync(run_async)(desk, *run, Hygiene())
    else:
        run_sync(desk, *run, Hygiene().after)


@contextmanager
def _protected(using: str) -> Iterator[None]:
    """In a TestCase, keep a handler's failed query from breaking the test's transaction."""
    if not in_test(using):
        yield
        return
    block = atomic(using)
    block._from_testcase = True  # type: ignore[attr-defined]
    with block:
        yield
        if connections[using].connection.info.transaction_status == TransactionStatus.INERROR:
            set_rollback(True, using)


@contextmanager
def _renewing(renewal: Renewal) -> Iterator[None]:
    over = threading.Event()

    def renew() -> None:
        with closing(Link(renewal.using)) as link:
            while not over.wait(TICK):
                if renewal.needed():
                    with suppress(Unreachable):
                        link.call(renewal.run)

    thread = threading.Thread(target=renew, name="plaxqueue-renewal", daemon=True)
    if not in_test(renewal.using):
        thread.start()
    try:
        yield
    finally:
        over.set()
        if thread.is_alive():
            thread.join()
