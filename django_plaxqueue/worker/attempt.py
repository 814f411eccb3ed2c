"""One attempt of one job, from its claim until its outcome is stored."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.store.jobs.settle import Action, Outcome
from django_plaxqueue.values.records import WORKER_DIED
from django_plaxqueue.worker.failures import action_after
from django_plaxqueue.worker.handlers import ON_SUCCESS, Handler
from django_plaxqueue.worker.routes import Route
from django_plaxqueue.worker.shared import RUNNING, SharedAttempts, State

#: After its timeout, a run has this many seconds to clean up before it is killed.
STOP_MARGIN = 5.0
#: A job that starts this soon after its claim is in time. In an overloaded queue the next job is always
#: about to expire, and with no such margin none might start.
START_MARGIN = 0.05

_ID, _TOKEN, _LOST, _ERROR_TYPE = (AT[name] for name in ("id", "token", "lost", "error_type"))
_EXPIRES_AT, _STARTED_AT = AT["expires_at"], AT["started_at"]
# Looking a member up in its enum takes a fiftieth of a quick job.
_ON_THREAD, _ON_LOOP, _SUCCEEDED = State.ON_THREAD, State.ON_LOOP, State.SUCCEEDED


class Attempt:
    """The same job can be here twice, after a snooze or a requeue. Its token tells the two apart."""

    # Defaults live on the class, since a worker makes tens of thousands of these a second.
    #: How it ended. Both are set by the time that it reaches the completer.
    action: Action
    outcome: Outcome
    #: The handler has settled the job itself, so there is no outcome to store.
    settled = False
    #: An atomic handler's transaction has the job's row locked.
    pinned = False
    #: The reporters, such as Sentry, that have reported its failure and must not report the job's death too.
    reported_by: tuple[str, ...] = ()
    #: The next claim from its queue may be waiting for its outcome, which is therefore stored at once.
    is_awaited = False
    #: An earlier attempt ended with its process, so this one runs isolated.
    suspect = False
    #: When its job expires, on the monotonic clock. If it has not started by then, it is given back.
    start_by = math.inf

    def __init__(self, route: Route, handler: Handler, row: Row, shared: SharedAttempts, slot: int) -> None:
        self.route = route
        self.handler = handler
        self.row = row
        self.shared = shared
        self.slot = slot
        self.id: int = row[_ID]
        self.token: str = row[_TOKEN]
        self.serial: int = shared.serials[slot]
        #: Where a worker runs it.
        self.runs_on = _ON_LOOP if handler.is_async else _ON_THREAD
        if row[_EXPIRES_AT]:
            left = row[_EXPIRES_AT].timestamp() - row[_STARTED_AT].timestamp()
            self.start_by = shared.claimed_at[slot] + max(left, START_MARGIN)
        if handler.timeout or row[_ERROR_TYPE] or row[_LOST]:
            self.suspect = row[_ERROR_TYPE] == WORKER_DIED or _lost_too_often(row)
            self.assign(handler)

    def assign(self, handler: Handler) -> None:
        self.handler = handler
        # A thread cannot be stopped, so a sync timeout needs a process.
        if self.suspect or (handler.timeout and not handler.is_async):
            self.runs_on = State.ISOLATED
        else:
            self.runs_on = _ON_LOOP if handler.is_async else _ON_THREAD

    @property
    def state(self) -> State:
        return State(self.shared.states[self.slot])

    @property
    def is_held(self) -> bool:
        """False once its outcome is stored, when its slot may be another attempt's."""
        return bool(self.shared.serials[self.slot] == self.serial)

    @property
    def revoked(self) -> bool:
        """Whether its job was cancelled, or its lease lost."""
        return bool(self.shared.revoked[self.slot] == self.serial)

    def has_timed_out(self, now: float) -> bool:
        return bool(now > self.shared.deadlines[self.slot] - STOP_MARGIN)

    def is_overdue(self, now: float) -> bool:
        return self.shared.is_overdue(self.slot, self.serial, now)

    def dies_of(self, error: BaseException) -> bool:
        """Whether the job will be dead because this attempt, which is still running, raises this."""
        return not (self.settled or self.revoked) and (
            action_after(self.route.address.using, self.handler, self.row, error) == "dead_letter"
        )

    @contextmanager
    def loading(self, state: State) -> Iterator[None]:
        """Importing a task runs the site's code, so a crash meanwhile is this attempt's."""
        self.shared.states[self.slot] = state
        try:
            yield
        finally:
            self.shared.states[self.slot] = State.WAITING

    def start(self, now: float) -> None:
        if self.handler.timeout:
            self.shared.deadlines[self.slot] = now + self.handler.timeout + STOP_MARGIN
        self.shared.states[self.slot] = self.runs_on

    def succeed(self, seconds: float, result: str | None) -> None:
        self.action = ON_SUCCESS[self.handler.on_success]
        self.outcome = Outcome(self.id, self.token, seconds, result)
        self.shared.states[self.slot] = _SUCCEEDED if result is None else State.ENDED

    def end(self, action: Action, outcome: Outcome, state: State = State.ENDED) -> None:
        self.action, self.outcome = action, outcome
        self.shared.states[self.slot] = state

    def give_back(self) -> None:
        """End it with no attempt charged."""
        self.shared.deadlines[self.slot] = math.inf
        self.end("release", Outcome(self.id, self.token), State.WAITING)

    def set_settled(self, settled: bool) -> None:
        self.settled = settled
        if self.is_held:
            self.shared.settled[self.slot] = self.serial if settled else 0

    def set_pinned(self, pinned: bool) -> None:
        self.pinned = pinned

    def mark_reported(self, by: str) -> None:
        self.reported_by += (by,)

    def ending(self) -> "Ending":
        return self.action, self.outcome, self.settled, self.reported_by

    def adopt(self, ending: "Ending") -> None:
        """Take over the ending() of this attempt's copy in an isolated process."""
        self.action, self.outcome, self.settled, self.reported_by = ending


#: One call of a handler: the attempt of one job, or those of a batch.
Run: TypeAlias = tuple[Attempt, ...]
Ending: TypeAlias = tuple[Action, Outcome, bool, tuple[str, ...]]


def is_unwanted(run: Run) -> bool:
    """Whether it is running, though all of its jobs were cancelled or lost their leases."""
    return all(attempt.revoked and attempt.state in RUNNING for attempt in run)


def _lost_too_often(row: Row) -> bool:
    """One lost lease is usually a host's fault. Trust that only if the job can afford another."""
    return bool(row[_LOST] > 1 or (row[_LOST] and row[AT["attempts"]] == row[AT["max_attempts"]]))
