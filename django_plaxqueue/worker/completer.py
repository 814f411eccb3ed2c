"""Buffers ended attempts, and stores their outcomes in batches."""

import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

from django.db import Error

from django_plaxqueue.store.jobs import claimed, leases
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.store.jobs.settle import Action, settle
from django_plaxqueue.values.records import label
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker import reporting
from django_plaxqueue.worker.attempt import Attempt
from django_plaxqueue.worker.handlers import ON_SUCCESS
from django_plaxqueue.worker.progress import ProgressWriter
from django_plaxqueue.worker.routes import Route
from django_plaxqueue.worker.shared import SharedAttempts, State
from django_plaxqueue.worker.wakeup import Wakeup

#: While deaths are stored and announced: by job id, each attempt's `reported_by`.
_reported: ContextVar[Mapping[int, tuple[str, ...]] | None] = ContextVar("plaxqueue_reported", default=None)


def was_reported(job_id: int, by: str) -> bool:
    """For a receiver of job_dead: whether the job's last attempt was given mark_reported(by)."""
    return by in (_reported.get() or {}).get(job_id, ())


class Completer:
    def __init__(
        self,
        shared: SharedAttempts,
        progress: ProgressWriter,
        on_stored: Callable[[Route, Action | None], None],
        *,
        wait_for_locks: bool,
    ) -> None:
        self.ended: deque[Attempt] = deque()
        #: Set when there is an outcome to store.
        self.wakeup = Wakeup()
        #: Set when a claim may be waiting for one of them, so that they should not be left to gather.
        self.awaited = threading.Event()
        #: How many attempts were done, retried, dead, or settled by their handler.
        self.counts: Counter[str] = Counter()
        self._shared, self._progress, self._on_stored = shared, progress, on_stored
        self._wait_for_locks, self._skip_locked_until = wait_for_locks, 0.0

    def add(self, attempts: Sequence[Attempt]) -> None:
        self.ended.extend(attempts)
        if attempts[-1].is_awaited:
            self.awaited.set()
        self.wakeup.set()

    def store(self) -> None:
        """Store a batch of outcomes. If the database fails, they are kept for the next call."""
        groups: defaultdict[tuple[Route, Action | None], list[Attempt]] = defaultdict(list)
        states, committed = self._shared.states, State.COMMITTED
        self.awaited.clear()
        for _ in range(min(len(self.ended), MAX_BATCH)):
            attempt = self.ended.popleft()
            stored = attempt.settled or states[attempt.slot] == committed
            groups[attempt.route, None if stored else attempt.action].append(attempt)
        try:
            if self._progress.postponed:
                self._progress.flush({attempt for group in groups.values() for attempt in group})
            for route, action in list(groups):
                self._store(route, action, groups[route, action])
                del groups[route, action]
        finally:
            self.ended.extend(attempt for group in groups.values() for attempt in group)

    def _store(self, route: Route, action: Action | None, attempts: list[Attempt]) -> None:
        if action is None:
            refused = []
        else:
            refused = self._settle(route, action, attempts)
            attempts = [each for each in attempts if each not in refused] if refused else attempts
        locked = self._locked(route, refused) if refused else []
        lost = [attempt for attempt in refused if attempt not in locked]
        self._report(action, attempts, lost)
        self._shared.remove([attempt.slot for attempt in attempts + lost])
        self._on_stored(route, action)
        if locked:
            self.ended.extend(locked)
            self._expect_locks()
            time.sleep(0.01)

    def _settle(self, route: Route, action: Action, attempts: list[Attempt]) -> list[Attempt]:
        """Return the attempts whose outcome the store refused."""
        if action == "dead_letter":
            _reported.set({attempt.id: attempt.reported_by for attempt in attempts})
        try:
            outcomes = [attempt.outcome for attempt in attempts]
            skip = not self._wait_for_locks and time.monotonic() < self._skip_locked_until
            changed = settle(route.address, action, outcomes, patient=self._wait_for_locks, skip_locked=skip)
        except Error:
            self._expect_locks()
            raise
        finally:
            _reported.set(None)
        return [] if len(changed) == len(attempts) else [each for each in attempts if each.id not in changed]

    def _expect_locks(self) -> None:
        """One row that stays locked, as by an uncommitted cancel, must not hold up the other outcomes."""
        self._skip_locked_until = time.monotonic() + 10

    def _locked(self, route: Route, refused: list[Attempt]) -> list[Attempt]:
        """A live lease is refused only while its row or its primitive is locked, so it is tried again."""
        states = leases.states(route.address, [attempt.outcome for attempt in refused])
        return [attempt for attempt in refused if states[attempt.id, attempt.token] == "live"]

    def _report(self, action: Action | None, stored: list[Attempt], lost: list[Attempt]) -> None:
        for attempt in lost:
            level = logging.DEBUG if action == "release" else logging.WARNING
            _log(level, attempt, "was cancelled or lost its lease, so this attempt's outcome is dropped")
        if action in ON_SUCCESS.values() and not reporting.logger.isEnabledFor(logging.DEBUG):
            self.counts["done"] += len(stored)
            return
        for attempt in stored:
            if attempt.settled:
                self.counts["settled"] += 1
                level = logging.WARNING if attempt.outcome.exception else logging.DEBUG
                _log(level, attempt, "was settled by its handler")
            elif attempt.action in ON_SUCCESS.values():
                self.counts["done"] += 1
                _log(logging.DEBUG, attempt, "is done")
            elif action == "dead_letter":
                self.counts["dead"] += 1  # The store logs every death.
            elif action == "retry":
                self.counts["retried"] += 1
                job = claimed.record(attempt.route.address, attempt.row)
                count = f"{job.attempts} of {job.allowed_attempts}" if job.max_attempts else job.attempts
                _log(logging.WARNING, attempt, f"failed on attempt {count} and will be retried")
            elif action == "interrupt":
                reason = (attempt.outcome.error or "").rpartition("\n")[2]
                message = "Jobs are given back with no attempt charged, since the worker failed them: %s"
                reporting.warn_now_and_then(message, reason, key=attempt.outcome.error_type)
            else:
                _log(logging.DEBUG, attempt, "was given back")


def _log(level: int, attempt: Attempt, what: str) -> None:
    queue, row = attempt.route.address.queue, attempt.row
    extra = {"job_id": attempt.id, "queue": queue, "task": row[AT["task"]], "attempts": row[AT["attempts"]]}
    error = attempt.outcome.exception
    reporting.log(
        level, "%s %s.", label(attempt.id, queue, row[AT["task"]]), what, exc_info=error, extra=extra
    )
