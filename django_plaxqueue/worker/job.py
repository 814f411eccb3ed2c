"""What a handler sees of its attempt."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from django_plaxqueue.client.job import PROGRESS_EVERY, ReceivedJob
from django_plaxqueue.client.settling import Settling
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.worker.attempt import Attempt
from django_plaxqueue.worker.progress import ProgressWriter

running: ContextVar["RunningJob | None"] = ContextVar("plaxqueue_job", default=None)
#: True under drain() and in an isolated process, where no other job runs beside this one.
runs_alone = ContextVar("plaxqueue_runs_alone", default=False)


class Workflow(Protocol):
    """What the executor knows of a job that has called the workflow package."""

    #: The run has ended at a wait, or has lost its lease.
    ended: bool
    #: How far its loops have got, where that is not stored yet.
    loop_keys: dict[str, str]

    def failed(self) -> None: ...


def current_job() -> ReceivedJob | None:
    """The job that is being run, from anywhere below a handler or a task. Of a batch, the first."""
    return running.get()


class RunningJob(ReceivedJob):
    workflow: Workflow | None = None

    def __init__(self, attempt: Attempt, writer: ProgressWriter) -> None:
        #: For this package's own use.
        self.this_attempt, self._writer = attempt, writer
        self._address, self._row, self._codec = attempt.route.address, attempt.row, attempt.handler.codec

    @property
    def stopping(self) -> bool:
        return bool(self.this_attempt.shared.stopping) or self.this_attempt.revoked

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        super().progress(done, total, message)
        if self._progress:
            self._writer.postpone(self.this_attempt, self._progress_at + PROGRESS_EVERY, self._flush_progress)

    aprogress = twin(progress)  # type: ignore[arg-type]

    def _has_retry_left(self) -> bool:
        retries = self.this_attempt.handler.retries
        return retries is None or self.attempts - self._row[AT["lost"]] <= retries

    def _settle(self, call: Callable[[Settling], None]) -> None:
        # Marked before the change, or the supervisor could see the lease gone and take it for a cancel.
        attempt, before = self.this_attempt, self.this_attempt.settled
        self._flush_progress()
        attempt.set_settled(True)
        try:
            call(self._queue())
        except BaseException:
            attempt.set_settled(before)
            raise

    def _touch(self, call: Callable[[Settling], None]) -> None:
        queue = self._queue()
        if self.this_attempt.pinned or self.this_attempt.settled:
            call(queue)  # The handler's transaction has the row locked, so no other could write to it.
        else:
            self._writer.outside_transaction(self._address.using, lambda: call(queue))
