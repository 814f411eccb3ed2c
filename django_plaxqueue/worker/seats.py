"""Running jobs side by side: sync handlers on threads, async ones on an event loop.

A seat works through the waiting runs until none is left. It moves between a thread and the
loop as their kind requires, so the two kinds together never exceed the concurrency.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from time import monotonic

from asgiref.sync import sync_to_async

from django_plaxqueue.worker.bell import Bell
from django_plaxqueue.worker.desk import Desk, Run
from django_plaxqueue.worker.executor import run_async, run_sync
from django_plaxqueue.worker.hygiene import Hygiene
from django_plaxqueue.worker.job import RunningJob
from django_plaxqueue.worker.link import start_thread, vital

#: While jobs follow each other with no gap, their connections are checked only this often.
CHECK_EVERY = 0.05


class Seats:
    def __init__(self, desk: Desk, count: int, bell: Bell) -> None:
        self.desk, self.count, self.bell = desk, count, bell
        self.free = count
        #: Each run, with the time by which it must have started.
        self.waiting: deque[tuple[Run, float]] = deque()
        #: The bell rings once no more than this many are waiting.
        self.low_water = -1
        self.hygienes: list[Hygiene] = []
        self.on_loop: dict[asyncio.Task[Run | None], Run] = {}
        # Each job starts from this context, so none inherits another's language, time zone or tenant.
        self._context = copy_context()
        self._lock = threading.Lock()
        self._local = threading.local()
        self._threads = ThreadPoolExecutor(count, "plaxqueue-job")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_hygiene: Hygiene | None = None

    def add(self, runs: Iterable[Run], start_by: float) -> None:
        self.waiting.extend([(run, start_by) for run in runs])
        while True:
            with self._lock:
                if not self.free or not self.waiting:
                    return
                self.free -= 1
            self._seat(self._next())

    def give_back(self, before: float) -> list[Run]:
        """Return to their queues the waiting runs that should have started by a time."""
        late = []
        with suppress(IndexError):
            while self.waiting[0][1] < before:
                late.append(self.waiting.popleft()[0])
        self.desk.give_back(late)
        return late

    def cancel_revoked(self) -> None:
        if self._loop and self.on_loop:
            self._loop.call_soon_threadsafe(self._cancel_revoked)

    def _next(self) -> Run | None:
        """The seat's next run. With None the seat is free again."""
        while True:
            try:
                run, start_by = self.waiting.popleft()
            except IndexError:
                with self._lock:
                    if self.waiting:
                        continue
                    self.free += 1
                self.bell.ring()
                return None
            if len(self.waiting) <= self.low_water:
                self.low_water = -1
                self.bell.ring()
            if monotonic() < start_by and not self.desk.stopping:
                return run
            self.desk.give_back([run])

    def _seat(self, run: Run | None) -> None:
        if run is None:
            return
        if run[0].is_async:
            self._event_loop().call_soon_threadsafe(self._start_task, run)
        else:
            self._threads.submit(self._on_thread, run)

    @vital
    def _on_thread(self, first: Run) -> None:
        hygiene, desk, context = self._hygiene(), self.desk, self._context
        run: Run | None = first
        check_at = 0.0
        while run and not run[0].is_async:
            if (started := monotonic()) > check_at:
                hygiene.before(started)
                check_at = started + CHECK_EVERY
            context.copy().run(run_sync, desk, run[0], run[1], hygiene.after_in_worker)
            run[1][0]._route.pace.add(monotonic() - started)
            run = self._next()
        self._seat(run)

    def _hygiene(self) -> Hygiene:
        if not hasattr(self._local, "hygiene"):
            self._local.hygiene = Hygiene()
            self.hygienes.append(self._local.hygiene)
        return self._local.hygiene  # type: ignore[no-any-return]

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                start_thread("loop", self._run_loop)
        return self._loop

    def _run_loop(self) -> None:
        assert self._loop is not None
        asyncio.set_event_loop(self._loop)
        while True:
            # asyncio lets these out of any task that a handler started.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _start_task(self, run: Run) -> None:
        context = self._context.copy()
        task = asyncio.create_task(self._on_task(run, context), context=context)
        self.on_loop[task] = run
        task.add_done_callback(self._task_done)

    @vital
    def _task_done(self, task: asyncio.Task[Run | None]) -> None:
        del self.on_loop[task]
        self._seat(task.result())

    async def _on_task(self, first: Run, context: Context) -> Run | None:
        """A task for each job would cost more than a quick job, so one goes on until a job leaves a mark."""
        task = asyncio.current_task()
        assert task is not None
        run: Run | None = first
        # The ORM calls of all async handlers share one thread.
        hygiene = self._loop_hygiene = self._loop_hygiene or await sync_to_async(self._hygiene)()
        yield_at = monotonic() + 0.005
        while run and run[0].is_async:
            if hygiene.spoiled(started := monotonic()):
                await sync_to_async(hygiene.before)(started)
            hygiene.used_at = started
            self.on_loop[task] = run
            await run_async(self.desk, run[0], run[1], hygiene)
            run[1][0]._route.pace.add((ended := monotonic()) - started)
            run = self._next()
            if context != self._context or task.cancelling() or ended > yield_at:
                break
        return run

    def _cancel_revoked(self) -> None:
        for task, (_, jobs) in self.on_loop.items():
            if all(_revoked(job) for job in jobs) and not task.cancelling():
                task.cancel()


def _revoked(job: RunningJob) -> bool:
    board = job._desk.board
    return not job._over and board.state[job._slot] > 0 and board.is_revoked(job._slot)
