"""The thread on which sync_to_async(), and so the ORM, runs for all the async handlers of a process.

Unlike asgiref's own, it knows which job each call is for. So a transaction that is left open fails the
job that left it, and the call of a job that was stopped holds up no other job's.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from django.db import connections

from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.job import RunningJob, running
from django_plaxqueue.worker.loop_threads import end_calls
from django_plaxqueue.worker.threads import vital


class _Call(NamedTuple):
    job: RunningJob | None
    function: Callable[[], Any]
    future: Future[Any]


class SyncThread(Executor):
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls: deque[_Call] = deque()
        self._thread: threading.Thread | None = None
        #: The thread's connections, and the call that it is making.
        self._connections: HandlerConnections | None = None
        self._current: _Call | None = None

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if threading.current_thread() is self._thread:
            raise RuntimeError("sync_to_async() below asyncio.run() would deadlock. Use async_to_sync().")
        call = _Call(running.get(), partial(function, *args, **kwargs), Future())
        with self._changed:
            self._calls.append(call)
            if self._thread is None:
                self._start()
            self._changed.notify()
        return call.future

    async def stop(self, job: RunningJob) -> None:
        """If a stopped job's call is still running, cancel its statement and wait for its end.

        The other jobs get a new thread at once, since that call may never return.
        """
        with self._changed:
            call, its_connections = self._current, self._connections
            if call is None or call.job is not job or its_connections is None:
                return
            self._start()
        await end_calls(job, lambda: [] if call.future.done() else [its_connections])

    def cut(self, using: str) -> None:
        if self._connections:
            self._connections.cut(using)

    def _start(self) -> None:
        self._current = self._connections = None
        self._thread = threading.Thread(target=self._work, name="plaxqueue-sync", daemon=True)
        self._thread.start()

    @vital
    def _work(self) -> None:
        own, last_job = HandlerConnections(), None
        while call := self._take(own):
            if not call.future.set_running_or_notify_cancel():
                continue
            if call.job is not last_job or call.job is None:
                own.prepare(monotonic())
            last_job = call.job
            try:
                try:
                    result = call.function()
                finally:
                    own.refuse_open_transaction()
            except BaseException as error:
                call.future.set_exception(error)
            else:
                call.future.set_result(result)
        connections.close_all()

    def _take(self, own: HandlerConnections) -> _Call | None:
        """The next call, or None once this thread has been replaced."""
        with self._changed:
            if self._thread is not threading.current_thread():
                return None
            self._current, self._connections = None, own
            self._changed.wait_for(lambda: self._calls)
            self._current = self._calls.popleft()
            return self._current
