"""A job while a worker or drain() has it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from django_plaxqueue.client.job import ReceivedJob
from django_plaxqueue.client.settling import Settling
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.jobs.claim import Row
from django_plaxqueue.worker.routes import Route

if TYPE_CHECKING:
    from django_plaxqueue.worker.desk import Desk

running: ContextVar["RunningJob | None"] = ContextVar("plaxqueue_job", default=None)


def current_job() -> ReceivedJob | None:
    """The job that is being run, from anywhere below a handler or a task. Of a batch, the first."""
    return running.get()


class RunningJob(ReceivedJob):
    #: The handler has settled it.
    _settled = False
    #: It has left the board, and its slot may be another job's.
    _over = False
    #: An atomic handler's transaction has its row locked.
    _pinned = False

    def __init__(self, desk: "Desk", route: Route, row: Row, slot: int) -> None:
        self._desk, self._route, self._row, self._slot = desk, route, row, slot
        self._address, self._codec = route.address, route.handler.codec if route.handler else None

    @property
    def stopping(self) -> bool:
        return self._desk.stopping or (not self._over and self._desk.board.is_revoked(self._slot))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        super().progress(done, total, message)
        if self._progress:
            self._desk.behind_on_progress.add(self)

    aprogress = twin(progress)  # type: ignore[arg-type]

    def _settle(self, call: Callable[[Settling], None]) -> None:
        super()._settle(call)
        self._let_go()

    def _let_go(self) -> None:
        self._settled = True
        if not self._over:
            self._desk.board.let_go(self._slot)

    def _touch(self, call: Callable[[Settling], None]) -> None:
        # In the handler's transaction the write would be unseen, and would lock the row until the end.
        queue = self._queue()
        if self._pinned or self._settled:
            call(queue)
        else:
            self._desk.outside_transaction(self._address.using, lambda: call(queue))
