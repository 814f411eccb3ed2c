"""Running async handlers. The loop is on the main thread, where a signal can reach one that blocks it."""

import asyncio
import inspect
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from time import monotonic
from types import FrameType

from asgiref.sync import ThreadSensitiveContext

from django_plaxqueue.worker.attempt import Run, is_unwanted
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.failures import timed_out
from django_plaxqueue.worker.job import RunningJob, running
from django_plaxqueue.worker.loop_threads import LoopThreads
from django_plaxqueue.worker.shared import SharedAttempts, State
from django_plaxqueue.worker.sync_thread import SyncThread
from django_plaxqueue.worker.threads import vital

#: How often the loop looks for cancelled jobs.
TICK = 0.1
#: A loop that has missed its tick for this long is blocked.
BLOCKED_AFTER = 0.5
#: Jobs that never await let the loop do its other work this often.
YIELD_EVERY = 0.005


class EventLoop:
    def __init__(
        self,
        shared: SharedAttempts,
        executor: Executor,
        finish: Callable[[Run, float], Run | None],
        dispatch: Callable[[Run | None], None],
    ) -> None:
        """`finish` takes an ended run and gives the next. `dispatch` takes one that this task cannot run."""
        self.sync_thread = SyncThread()
        self._shared, self._executor, self._finish, self._dispatch = shared, executor, finish, dispatch
        self._loop = asyncio.new_event_loop()
        self._threads = LoopThreads()
        self._loop.set_default_executor(self._threads)
        #: For each task, the run that it is at or has yet to start.
        self._runs: dict[asyncio.Task[None], Run | None] = {}
        self._over = asyncio.Event()
        self._ticking = False
        self._interrupted = 0
        #: What each job starts from.
        self._context = Context()

    def serve(self, on_start: Callable[[], object]) -> None:
        """Run the loop until stop()."""
        asyncio.set_event_loop(self._loop)
        signal.signal(signal.SIGALRM, self._interrupt)
        main = self._loop.create_task(self._main(on_start))
        while not main.done():
            # asyncio lets these out of any task that a handler started.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_until_complete(main)
        signal.setitimer(signal.ITIMER_REAL, 0)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._over.set)

    def submit(self, run: Run) -> None:
        self._loop.call_soon_threadsafe(self._start_task, run)

    async def _main(self, on_start: Callable[[], object]) -> None:
        on_start()
        async with ThreadSensitiveContext(executor=self.sync_thread):
            self._context = copy_context()
            while not self._over.is_set():
                # A handler that cancels every task must not end this one.
                with suppress(asyncio.CancelledError):
                    await self._over.wait()

    def _start_task(self, run: Run) -> None:
        context = self._context.copy()
        task = self._loop.create_task(self._work(run, context), context=context)
        self._runs[task] = run
        task.add_done_callback(self._task_done)
        if not self._ticking:
            self._tick()

    @vital
    def _task_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():  # A handler may have cancelled it, before or after its run.
            task.result()
        self._dispatch(self._runs.pop(task))

    async def _work(self, first: Run, context: Context) -> None:
        """A task for each job would cost more than a quick job, so the task is reused.

        That ends with a job that waits, changes a context variable, or keeps a reference to the task,
        through which it could cancel a later job.
        """
        task, on_loop = asyncio.current_task(), State.ON_LOOP
        assert task is not None
        run: Run | None = first
        waited: list[bool] = []
        self._loop.call_soon(waited.append, True)
        yield_at, references = monotonic() + YIELD_EVERY, sys.getrefcount(task)
        while run and run[0].runs_on is on_loop:
            started = monotonic()
            await self._executor.run_async(run, self._stop_calls)
            run = self._runs[task] = self._finish(run, started)
            touched = context != self._context or task.cancelling() or sys.getrefcount(task) > references
            if waited or touched or started > yield_at:
                break

    async def _stop_calls(self, job: RunningJob) -> None:
        await self.sync_thread.stop(job)
        await self._threads.stop(job)

    def _tick(self) -> None:
        """Cancel the runs whose jobs were, and put off the alarm that goes off if the loop is blocked."""
        self._ticking = bool(self._runs)
        self._shared.loop_seen_at = monotonic()
        signal.setitimer(signal.ITIMER_REAL, BLOCKED_AFTER * self._ticking, BLOCKED_AFTER)
        for task, run in self._runs.items():
            if run and is_unwanted(run) and not task.cancelling():
                task.cancel()
        if self._ticking:
            self._loop.call_later(TICK, self._tick)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        """The loop is blocked. Raise inside the job that does it, if that job should have stopped."""
        job, now = running.get(), monotonic()
        # Outside a coroutine, the exception would hit asyncio's own code.
        frames = traceback.walk_stack(frame)
        if job is None or not any(each.f_code.co_flags & inspect.CO_COROUTINE for each, _ in frames):
            return
        attempt = job.this_attempt
        if attempt.is_overdue(now):
            raise asyncio.CancelledError  # Unlike TimeoutError, it passes `except Exception`.
        if attempt.is_held and attempt.has_timed_out(now) and self._interrupted != attempt.serial:
            self._interrupted = attempt.serial
            raise timed_out(attempt.handler)
