"""Running a job in a process of its own, where it can be timed out or killed at no cost to others.

That is for sync handlers with a timeout, and for jobs that are suspected of killing their process.
The processes start on demand and are reused. isolated_main.py is the code that they run.
"""

import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import TimeoutExpired
from time import monotonic, sleep

from django.db import Error

from django_plaxqueue.store.jobs.settle import Outcome
from django_plaxqueue.worker import isolated_main, replies, reporting, sessions
from django_plaxqueue.worker.attempt import Run
from django_plaxqueue.worker.failures import WorkerTrouble, crash, failure, timed_out
from django_plaxqueue.worker.isolated_main import Work
from django_plaxqueue.worker.launch import kill_tree
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.shared import SharedAttempts, State

#: A process that has had no job for this long exits.
MAX_IDLE = 60.0
#: One that takes longer to load the site is killed.
START_TIMEOUT = 120.0
#: A crash can make suspects of thousands of async jobs, and each would need a process.
MAX_SUSPECTS = 8
#: Quick runs go to a process together. Those that have not started this soon are taken back.
START_WITHIN = 0.02
#: Their replies gather this long between reads. Waking for each would cost more than a quick job.
GATHER = 0.001
#: How often a process that says nothing is looked at.
CHECK_EVERY = 0.05

#: The writing end of a pipe to each isolated process. The kernel kills that process when it is closed.
_lifelines: set[int] = set()


def _close_lifeline(descriptor: int) -> None:
    _lifelines.discard(descriptor)
    os.close(descriptor)


def _close_lifelines() -> None:
    """A process that a handler forks must not keep isolated jobs alive after their child has died."""
    for descriptor in list(_lifelines):
        _close_lifeline(descriptor)


os.register_at_fork(after_in_child=_close_lifelines)


@dataclass(slots=True)
class Handover:
    """Runs of one route, for one process to do in order."""

    #: Those that have not ended, and were not taken back.
    runs: deque[Run]
    #: No run but the first may start after this time.
    start_by: float
    #: Called with the runs that have ended, and with those that the process will not start.
    on_return: Callable[[list[Run], list[Run]], None]
    ended: list[Run] = field(default_factory=list)
    _returned: int = 0

    def end_first(self) -> None:
        self.ended.append(self.runs.popleft())

    def take_back(self, keep: int = 0) -> None:
        """Return all the runs to the pool, but for the first `keep` that have not ended."""
        unstarted = [self.runs.pop() for _ in range(len(self.runs) - keep)]
        ended, self._returned = self.ended[self._returned :], len(self.ended)
        if ended or unstarted:
            self.on_return(ended, unstarted[::-1])


class IsolatedProcess:
    def __init__(self, options: Options, worker: str, label: str, shared: SharedAttempts) -> None:
        self.using, self.label, self.idle_since = options.using, sessions.new_label(label), monotonic()
        #: Where the job was at its timeout.
        self.stack = ""
        theirs, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        try:
            self.process, self.channel = options.launcher.start(
                isolated_main.main,
                *(options, worker, self.label, shared.descriptor, theirs),
                descriptors=(shared.descriptor, theirs),
                process_group=0,
            )
        except BaseException:
            _close_lifeline(self._lifeline)
            raise
        finally:
            os.close(theirs)
        self._replies = replies.Reader(self.channel.fileno())

    def run(self, handover: Handover) -> bool:
        """Return False if the process has died, or has to be killed, with no reply for the first run left."""
        runs, started = handover.runs, monotonic()
        route, start_by = runs[0][0].route, min(handover.start_by, started + START_WITHIN)
        claims = [[(attempt.row, attempt.slot) for attempt in run] for run in runs]
        with suppress(OSError, EOFError):
            self.channel.send(Work(route.primitive, route.address.queue, claims, start_by))
            while self._wait_for_reply(handover, started):
                for reply in self._replies.read():
                    if isinstance(reply, replies.Stack):
                        self.stack = reply.text
                    elif reply is None or not self._end_first(handover, reply):
                        return True
                if len(runs) > 1:
                    sleep(GATHER)
        return False

    def _wait_for_reply(self, handover: Handover, started: float) -> bool:
        runs = handover.runs
        while not self._replies.wait(START_WITHIN if len(runs) > 1 else CHECK_EVERY):
            died = self.process.poll() is not None
            if self._replies.wait(0):
                break
            # It is too late for any run to start after the next reply, and all earlier ones have been read.
            handover.take_back(keep=1)
            if died or _must_be_killed(runs[0] if runs else (), started):
                return False
        return True

    def _end_first(self, handover: Handover, reply: replies.Ended) -> bool:
        """Return whether the process lives on."""
        if reply.timed_out or reply.must_retire:
            handover.take_back(keep=1)
        if reply.timed_out:
            self.kill()  # The exception may have struck anywhere, and have left programs running.
        elif reply.must_retire:
            self.close()
        for attempt, ending in zip(handover.runs[0], reply.endings, strict=True):
            attempt.adopt(ending)
        handover.end_first()
        return not self.channel.closed

    def kill(self) -> None:
        """Kill it with all that it started, and wait until its statements have ended."""
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.close()
        try:
            sessions.end_sessions(self.using, self.label)
        except Error:
            sleep(1)  # By then the server has noticed by itself.

    def close(self) -> None:
        self.channel.close()
        try:
            self.process.wait(5)
        except TimeoutExpired:  # A thread that a job left behind can keep it from exiting.
            self.process.kill()
            self.process.wait()
        _close_lifeline(self._lifeline)


class Isolation:
    def __init__(self, options: Options, worker: str, label: str, shared: SharedAttempts) -> None:
        self._arguments = options, worker, label, shared
        self._idle: list[IsolatedProcess] = []
        self._lock = threading.Lock()
        self._suspects = threading.Semaphore(MAX_SUSPECTS)
        self._distrusted_at = 0.0

    def run(self, handover: Handover) -> None:
        """End the first run, and each of the others that starts in time."""
        first = handover.runs[0][0]
        if not first.suspect:
            self._run(handover)
        elif self._suspects.acquire(blocking=False):
            try:
                self._run(handover)
            finally:
                self._suspects.release()
        else:
            first.end("snooze", Outcome(first.id, first.token, delay=1.0), State.WAITING)
            handover.end_first()
        handover.take_back()

    def distrust_connections(self) -> None:
        """Reuse none of the processes that are idle now."""
        self._distrusted_at = monotonic()

    def close_idle(self, seconds: float = MAX_IDLE) -> None:
        with self._lock:
            old = [each for each in self._idle if each.idle_since <= monotonic() - seconds]
            self._idle = [each for each in self._idle if each not in old]
        for process in old:
            process.channel.close()  # First, so that they all exit at once.
        for process in old:
            process.close()

    def _run(self, handover: Handover) -> None:
        if (process := self._take_idle()) is None:
            handover.take_back(keep=1)  # They need not wait for the site to load.
            try:
                process = IsolatedProcess(*self._arguments)
            except OSError as error:
                _could_not_start(handover.runs[0], error)
                handover.end_first()
                return
        if not process.run(handover):
            _kill(process, handover)
        elif not process.channel.closed:
            with self._lock:
                process.idle_since = monotonic()
                self._idle.append(process)

    def _take_idle(self) -> IsolatedProcess | None:
        while True:
            with self._lock:
                if not self._idle:
                    return None
                process = self._idle.pop()
            if process.process.poll() is None and process.idle_since > self._distrusted_at:
                return process
            process.close()


def _must_be_killed(run: Run, started: float) -> bool:
    now = monotonic()
    if not run or run[0].state == State.WAITING:
        return now > started + START_TIMEOUT
    # A batch goes on for as long as any of its jobs is wanted.
    running = [attempt for attempt in run if attempt.state == State.ISOLATED]
    return bool(running) and all(attempt.is_overdue(now) for attempt in running)


def _kill(process: IsolatedProcess, handover: Handover) -> None:
    """End the run that it was doing, unless it died between two."""
    handover.take_back(keep=1)
    run = handover.runs[0] if handover.runs else ()
    overdue = any(attempt.is_overdue(monotonic()) for attempt in run)
    process.kill()
    if run and not (handover.ended and run[0].state == State.WAITING):
        _end_without_reply(run, process, killed=overdue)
        handover.end_first()


def _end_without_reply(run: Run, process: IsolatedProcess, *, killed: bool) -> None:
    code = process.process.returncode
    if run[0].state == State.WAITING:
        _could_not_start(run, OSError(f"An isolated process ended with exit code {code} as it started."))
        return
    for attempt in run:
        if attempt.state in (State.SUCCEEDED, State.COMMITTED):
            state = attempt.state
            attempt.succeed(0, None)
            attempt.end(attempt.action, attempt.outcome, state)
        elif killed and attempt.has_timed_out(monotonic()):
            error = timed_out(
                attempt.handler, f" It did not stop, and was killed. It was at:\n{process.stack}"
            )
            attempt.end(*failure(process.using, attempt.handler, attempt.row, error))
        elif killed:
            attempt.give_back()
        else:
            attempt.end(*crash(attempt.row, code, alone=len(run) == 1))
    what = "did not stop, so its process is killed" if killed else f"ended its process with exit code {code}"
    level = logging.WARNING if killed else logging.ERROR
    reporting.log(level, "Job %s %s.", run[0].id, what, extra={"job_id": run[0].id})


def _could_not_start(run: Run, error: OSError) -> None:
    trouble = WorkerTrouble()
    trouble.__cause__ = error
    for attempt in run:
        attempt.end(*failure(attempt.route.address.using, attempt.handler, attempt.row, trouble))
