"""The state of one run of a workflow: its stored steps, and how the run ends at a wait."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections
from django.db.transaction import TransactionManagementError

from django_plaxqueue.errors import InvalidArgument, ReceiptMismatch
from django_plaxqueue.store.db.database import in_transaction, transaction
from django_plaxqueue.store.workflows import steps, waits
from django_plaxqueue.store.workflows.steps import Kind, Save, Saved, Stored
from django_plaxqueue.store.workflows.waits import Wait
from django_plaxqueue.values import scalars
from django_plaxqueue.values.workflows import MAX_STEPS, Suspended
from django_plaxqueue.worker.failures import timed_out
from django_plaxqueue.worker.job import RunningJob, running, runs_alone
from django_plaxqueue.workflow import batcher
from django_plaxqueue.workflow.overlap import Overlap

T = TypeVar("T")
R = TypeVar("R")

#: How long to wait before trying again to store a step whose job is locked.
LOCKED_DELAY = 0.01

_CALLS = {
    "step": "step()",
    "each": "each()",
    "sleep": "sleep()",
    "event": "wait_event()",
    "children": "run() or gather()",
}


def step_name(name: object) -> str:
    return scalars.key(name, "A step's name")


def current() -> "Context | None":
    """None outside a job."""
    if (job := running.get()) is None:
        return None
    if job.workflow is None:
        if job.this_attempt.handler.batch:
            raise InvalidArgument("A batch handler cannot be a workflow, since steps belong to one job.")
        job.workflow = Context(job)
    return job.workflow  # type: ignore[return-value]


def overlap() -> Overlap:
    """The running job's. Outside a job nothing waits, so a new one will do."""
    return context.overlap if (context := current()) else Overlap()


class Context:
    def __init__(self, job: RunningJob) -> None:
        self.job, self.attempt, self.address = job, job.this_attempt, job.this_attempt.route.address
        #: Whether it shares its statements with the other jobs of a worker's process.
        self.batched = not runs_alone.get()
        #: The run is over, although its function may have caught that and gone on.
        self.ended = False
        #: For each each() loop by name, the key of the last row that it finished, until that is stored.
        self.loop_keys: dict[str, str] = {}
        self.overlap = Overlap()
        self._stored: dict[str, Stored] | None = None
        self._used: set[str] = set()
        self._added = 0

    def begin(self, name: str, kind: Kind) -> Stored | None:
        """Begin a step, and return what an earlier run stored under its name."""
        self.refuse_transaction(name, kind)
        if self._stored is None:
            self._stored = self.read(steps.load, self.attempt.id)
        return self._take(name, kind, self._stored)

    async def abegin(self, name: str, kind: Kind) -> Stored | None:
        if not self.batched:
            return await sync_to_async(self.begin)(name, kind)
        if self._stored is None:
            self._stored = await batcher.acall(steps.load, self.address, self.attempt.id)
        return self._take(name, kind, self._stored)

    def read(self, function: batcher.Batched[T, R], item: T) -> R:
        """Call a batched function of the store for one item."""
        if self.batched:
            return batcher.call(function, self.address, item)
        return function(self.address, [item])[0]

    def to_save(self, name: str, kind: Kind, *args: Any, **kwargs: Any) -> Save:
        return Save(self.attempt.id, self.attempt.token, name, kind, *args, **kwargs)

    def save(self, step: Save) -> None:
        """Commit a step, or end the run if its lease is lost."""
        if not self.batched:
            return self.save_here(step)
        while (answer := batcher.call(steps.save, self.address, step)) is Saved.LOCKED:
            time.sleep(LOCKED_DELAY)
        return self._require(answer is Saved.YES)

    async def asave(self, step: Save) -> None:
        if not self.batched:
            return await sync_to_async(self.save_here)(step)
        while (answer := await batcher.acall(steps.save, self.address, step)) is Saved.LOCKED:
            await asyncio.sleep(LOCKED_DELAY)
        return self._require(answer is Saved.YES)

    def save_here(self, step: Save, *, pinned: bool = False) -> None:
        """As save(), on this thread's connection, and so in its transaction."""
        self._require(steps.save(self.address, [step], patient=True, pinned=pinned) == [Saved.YES])

    def save_loop_keys(self) -> None:
        for name in list(self.loop_keys):
            self.save(self.to_save(name, "each", self.loop_keys.pop(name), finished=False))

    def failed(self) -> None:
        """The function has raised. Let its next run go on from the very row at which it did."""
        with suppress(Exception, Suspended):
            self.save_loop_keys()

    def wait(self, wait: Wait) -> NoReturn:
        self.save_loop_keys()
        self.job._settle(lambda queue: self._begin_wait(wait))
        self.end()

    def wait_after(self, prepare: Callable[[], Wait | None]) -> None:
        """Call `prepare`. If it returns a wait, begin that in the same transaction, and end the run."""
        self.save_loop_keys()
        settled = self.attempt.settled
        try:
            with transaction(self.address.using):
                if (wait := prepare()) is None:
                    return
                self.job._settle(lambda queue: self._begin_wait(wait))
        except BaseException:
            self.attempt.set_settled(settled)  # The commit itself may have failed.
            raise
        self.end()

    def hand_back(self, delay: str = "0s") -> NoReturn:
        """End the run with no attempt charged, for any worker to go on with."""
        self.save_loop_keys()
        with suppress(ReceiptMismatch):
            self.job.snooze(delay)
        self.end()

    def end(self) -> NoReturn:
        self.ended = True
        raise Suspended

    def _begin_wait(self, wait: Wait) -> None:
        self._require(waits.begin(self.address, self.attempt.id, self.attempt.token, wait))

    def _require(self, has_lease: bool) -> None:
        if not has_lease:
            self.end()

    def _take(self, name: str, kind: Kind, stored: dict[str, Stored]) -> Stored | None:
        self._require(not (self.ended or self.attempt.settled or self.attempt.revoked))
        if self.attempt.handler.timeout and self.attempt.has_timed_out(time.monotonic()):
            # An `except TimeoutError` around wait_event() may have caught the first one by mistake.
            raise timed_out(self.attempt.handler)
        if name in self._used:
            raise InvalidArgument(
                f"This workflow has had a step named {name!r} already. "
                f'In a loop, number them, as in f"{name}-{{n}}".'
            )
        if (found := stored.get(name)) is None:
            if len(stored) + self._added >= MAX_STEPS:
                raise InvalidArgument(
                    f"A workflow may have {MAX_STEPS:,} steps, since each run reads them all. "
                    "Use each() or gather(), or enqueue another job to go on."
                )
            self._added += 1
        elif found.kind != kind:
            raise InvalidArgument(
                f"Step {name!r} was begun by {_CALLS[found.kind]}, and is now {_CALLS[kind]}. Rename it."
            )
        self._used.add(name)
        return found

    def refuse_transaction(self, name: str, kind: Kind) -> None:
        # A wait raises, which would roll back a transaction on any database. A plain step only has to
        # commit, so there only the queue's database matters.
        for each in (
            [connections[self.address.using]] if kind == "step" else connections.all(initialized_only=True)
        ):
            in_use = each.vendor == "postgresql" and (each.in_atomic_block or each.connection is not None)
            if in_use and in_transaction(each.alias):
                raise TransactionManagementError(
                    f"Step {name!r} is inside a transaction, where it could neither commit nor wait. "
                    "Move it out of atomic(), atomic_step() and the calls of gather(), "
                    "and do not give a workflow atomic=True."
                )
