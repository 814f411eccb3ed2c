"""What a handler sees of its attempt."""

from collections.abc import Callable
from contextvars import ContextVar

from django_plaxqueue.client.job import PROGRESS_EVERY, ReceivedJob
from django_plaxqueue.client.settling import Settling
from django_plaxqueue.client.twins import twin
from django_plaxqueue.worker.attempt import Attempt
from django_plaxqueue.worker.progress import ProgressWriter

running: ContextVar["RunningJob | None"] = ContextVar("plaxqueue_job", default=None)


def current_job() -> ReceivedJob | None:
    """The job that is being run, from anywhere below a handler or a task. Of a batch, the first."""
    return running.get()


class RunningJob(ReceivedJob):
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

    def _settle(self, call: Callable[[Settling], None]) -> None:
        # Marked first, or the supervisor could see the job gone and take that for a cancel.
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
