"""The event loop's default executor, on which asyncio.to_thread() and its like run."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any

from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.job import RunningJob, running


class LoopThreads(ThreadPoolExecutor):
    """It knows which job each call is for, so that a stopped job's calls can be waited for."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="plaxqueue-loop")
        self._local = threading.local()
        #: The job of each thread that is making a call, by that thread's connections.
        self._busy: dict[HandlerConnections, RunningJob | None] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        job = running.get()

        def call() -> Any:
            own = self._local.own = getattr(self._local, "own", None) or HandlerConnections()
            own.prepare(monotonic())
            self._busy[own] = job
            try:
                return function(*args, **kwargs)
            finally:
                with own.cancelling:  # So that a late cancel cannot hit the thread's next call.
                    del self._busy[own]

        return super().submit(call)

    async def stop(self, job: RunningJob) -> None:
        def busy() -> list[HandlerConnections]:
            return [own for own, owner in list(self._busy.items()) if owner is job]

        await end_calls(job, busy)


async def end_calls(job: RunningJob, busy: Callable[[], Sequence[HandlerConnections]]) -> None:
    """Cancel the statements of the threads that are at work for a stopped job, and wait for their calls."""

    def cancel(own: HandlerConnections) -> None:
        with own.cancelling:
            if own in busy():
                own.cancel_statements()

    for own in busy():
        threading.Thread(target=cancel, args=(own,), daemon=True).start()
    while left := busy():
        if job.this_attempt.is_overdue(monotonic()):
            for own in left:
                own.cut()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.01)
