"""Running the jobs of one claim, one after another, in the thread that called drain()."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from time import monotonic

from django.db import connections
from django.db.transaction import get_rollback, set_rollback
from psycopg.pq import TransactionStatus

from django_plaxqueue.store.db.database import in_test
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.store.statements import actor
from django_plaxqueue.worker.attempt import Attempt, Run
from django_plaxqueue.worker.completer import Completer
from django_plaxqueue.worker.connection import transaction_status
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.handlers import NOT_LOADED


class Inline:
    def __init__(self, executor: Executor, completer: Completer, worker: str) -> None:
        self._executor, self._completer, self._worker = executor, completer, worker
        self._waiting: deque[Run] = deque()
        self._start_by = math.inf
        # While a job is slow, another thread calls flush().
        self._lock = threading.Lock()

    def run_all(self, runs: list[Run], start_by: float) -> None:
        """Run the first, and those that can start in time. Store every outcome."""
        for each in runs:
            for attempt in each:
                attempt.give_back()  # The run replaces this outcome, unless it never gets to its end.
        with self._lock:
            self._waiting, self._start_by = deque(runs[1:]), start_by
        run: Run | None = runs[0]
        try:
            while run:
                try:
                    self._run(run)
                finally:
                    self._end(run)
                run = self._next()
        finally:
            self.flush()

    def is_late(self) -> bool:
        """Whether a slow job is holding up others of its claim, or their outcomes."""
        return monotonic() > self._start_by and bool(self._waiting or self._completer.ended)

    def flush(self) -> None:
        """Store the outcomes so far, and give back the runs that have not started."""
        with self._lock:
            while self._waiting:
                self._completer.add(self._waiting.popleft())
            self._store()

    def _end(self, run: Run) -> None:
        with self._lock:
            self._completer.add(run)
            if any(map(_cannot_wait, run)):
                self._store()

    def _next(self) -> Run | None:
        with self._lock:
            if self._waiting and monotonic() < min(self._start_by, *(a.start_by for a in self._waiting[0])):
                return self._waiting.popleft()
        return None

    def _store(self) -> None:
        while self._completer.ended:
            self._completer.store()

    def _run(self, run: Run) -> None:
        route, started = run[0].route, monotonic()
        with _protecting_test(route.address.using):
            copy_context().run(self._call, run)
        route.runtime.add(monotonic() - started)

    def _call(self, run: Run) -> None:
        actor.set(f"worker:{self._worker}")
        if run[0].handler is not NOT_LOADED or self._executor.load_task(run[0]):
            own = HandlerConnections()
            self._executor.run_here(run, own, own.refuse_open_transaction)


def _cannot_wait(attempt: Attempt) -> bool:
    """Whether a crash in the next job would lose its error, or its last attempt though that went well."""
    row = attempt.row
    return bool(attempt.outcome.error or row[AT["attempts"]] >= (row[AT["max_attempts"]] or math.inf))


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
