"""Running jobs side by side: on threads, on the event loop, or in isolated processes.

The pool has --concurrency places. Each works through the waiting runs until none is left, and moves
between a thread and the loop as their kind requires.
"""

import math
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from time import monotonic

from django_plaxqueue.worker.attempt import Run
from django_plaxqueue.worker.completer import Completer
from django_plaxqueue.worker.event_loop import EventLoop
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.handler_connections import HandlerConnections, cut_unmanaged
from django_plaxqueue.worker.handlers import NOT_LOADED
from django_plaxqueue.worker.isolation import START_WITHIN, Handover, Isolation
from django_plaxqueue.worker.shared import STOPPING, SharedAttempts, State
from django_plaxqueue.worker.threads import vital
from django_plaxqueue.worker.wakeup import Wakeup

#: While jobs follow each other with no gap, their connections are checked only this often.
CHECK_EVERY = 0.05
#: The most runs that go to an isolated process together.
MAX_HANDOVER = 100
#: Runs that take less than this are not worth waking a thread each.
BRIEF = 0.001


class _JobThread:
    def __init__(self) -> None:
        self.connections = HandlerConnections()
        self.run: Run | None = None


class Pool:
    def __init__(
        self,
        places: int,
        shared: SharedAttempts,
        executor: Executor,
        isolation: Isolation,
        completer: Completer,
        has_room: Wakeup,
    ) -> None:
        self.places = self.free = places
        #: Each run, with the time by which it must have started.
        self.waiting: deque[tuple[Run, float]] = deque()
        #: `has_room` is set when a place comes free, or once no more than this many runs wait.
        self.low_water = -1
        self.loop = EventLoop(shared, executor, self._finish, self._dispatch)
        self._executor, self._isolation, self._completer = executor, isolation, completer
        self._header, self._has_room = shared.header, has_room
        # Each job starts from this context, so none inherits another's language, time zone or tenant.
        self._context = copy_context()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(places, "plaxqueue-job")
        self._job_threads: dict[int, _JobThread] = {}

    def add(self, runs: Iterable[Run], start_by: float) -> None:
        self.waiting.extend([(run, start_by) for run in runs])
        self._fill_places()

    def _fill_places(self) -> None:
        runs = []
        while self._take_place():
            if run := self._next():
                runs.append(run)
                if run[0].runs_on is not State.ON_LOOP and _is_brief(run):
                    break  # Its thread fills the next place. The runs are then over before most threads wake.
        # Only now, or a busy job could keep the others waiting until they are given back.
        for run in runs:
            self._dispatch(run)

    def _take_place(self) -> bool:
        with self._lock:
            if not self.free or not self.waiting:
                return False
            self.free -= 1
            return True

    def give_back(self, before: float) -> list[Run]:
        """Return to their queues the waiting runs that should have started by a time."""
        late = []
        with suppress(IndexError):
            while self.waiting[0][1] < before:
                late.append(self.waiting.popleft()[0])
                self._give_back(late[-1])
        return late

    def cut_connections(self, using: str) -> None:
        """The database has gone silent, so a query on any older connection would wait for ever."""
        for thread in list(self._job_threads.values()):
            thread.connections.cut(using)
        self.loop.sync_thread.cut(using)
        self._isolation.distrust_connections()
        cut_unmanaged(using)

    def cut_overdue(self) -> None:
        """A thread cannot be stopped, but its statement can, and its locks can be freed."""
        now = monotonic()
        for thread in list(self._job_threads.values()):
            if (run := thread.run) and all(attempt.is_overdue(now) for attempt in run):
                thread.connections.cut()

    def _give_back(self, run: Run) -> None:
        for attempt in run:
            attempt.give_back()
        self._completer.add(run)

    def _finish(self, run: Run, started: float) -> Run | None:
        """Pass on a run that has ended, and return its place's next."""
        run[0].route.runtime.add(monotonic() - started)
        self._completer.add(run)
        return self._next()

    def _next(self) -> Run | None:
        """With None, the place is free again."""
        while True:
            try:
                run, start_by = self.waiting.popleft()
            except IndexError:
                with self._lock:
                    if self.waiting:
                        continue
                    self.free += 1
                self._has_room.set()
                return None
            if len(self.waiting) <= self.low_water:
                self.low_water = -1
                self._has_room.set()
            expires = run[0].start_by if len(run) == 1 else min(attempt.start_by for attempt in run)
            if (now := monotonic()) < start_by and now < expires and not self._header[STOPPING]:
                return run
            self._give_back(run)

    def _run_isolated(self, first: Run) -> None:
        """Quick runs that wait next in line go with it, since a message costs far more than one of them."""
        route, started, others = first[0].route, monotonic(), self._take_like(first)
        start_by = min((each for _, each in others), default=math.inf)
        expires = min((attempt.start_by for run, _ in others for attempt in run), default=math.inf)

        def on_return(ended: list[Run], unstarted: list[Run]) -> None:
            for run in ended:
                self._completer.add(run)
            self._put_first([(run, start_by) for run in unstarted])

        handover = Handover(deque([first, *(run for run, _ in others)]), min(start_by, expires), on_return)
        self._isolation.run(handover)
        route.runtime.add((monotonic() - started) / len(handover.ended))

    def _take_like(self, first: Run) -> list[tuple[Run, float]]:
        """No more than this place's share of those that wait, and than it can expect to start in time."""
        route, taken = first[0].route, list[tuple[Run, float]]()
        if first[0].suspect or (seconds := route.runtime.expected) is None:
            return taken
        most = min(
            len(self.waiting) // self.places, int(START_WITHIN / 2 / max(seconds, 1e-6)), MAX_HANDOVER - 1
        )
        with suppress(IndexError):
            while len(taken) < most:
                entry = self.waiting.popleft()
                attempt = entry[0][0]
                if attempt.route is not route or attempt.runs_on is not State.ISOLATED or attempt.suspect:
                    self._put_first([entry])
                    break
                taken.append(entry)
        return taken

    def _put_first(self, entries: list[tuple[Run, float]]) -> None:
        self.waiting.extendleft(reversed(entries))
        self._fill_places()

    def _dispatch(self, run: Run | None) -> None:
        if run is not None and run[0].runs_on is State.ON_LOOP:
            self.loop.submit(run)
        elif run is not None:
            self._threads.submit(self._work, run)

    @vital
    def _work(self, first: Run) -> None:
        self._fill_places()
        ident = threading.get_ident()
        thread = self._job_threads.get(ident) or self._job_threads.setdefault(ident, _JobThread())
        connections, executor, context = thread.connections, self._executor, self._context
        on_loop, isolated = State.ON_LOOP, State.ISOLATED
        run: Run | None = first
        check_at = 0.0
        while run and run[0].runs_on is not on_loop:
            started = monotonic()
            if run[0].runs_on is isolated:
                self._run_isolated(run)
                run = self._next()
                continue
            if run[0].handler is NOT_LOADED:
                if executor.load_task(run[0]):
                    continue
            else:
                if started > check_at:
                    connections.prepare(started)
                    check_at = started + CHECK_EVERY
                thread.run = run
                context.copy().run(executor.run_sync, run, connections.finish)
                thread.run = None
            run = self._finish(run, started)
        self._dispatch(run)


def _is_brief(run: Run) -> bool:
    seconds = run[0].route.runtime.expected
    return seconds is not None and seconds < BRIEF
