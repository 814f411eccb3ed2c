"""Running a job in a process of its own, where it can be interrupted or killed at no cost to others.

That is for sync handlers with a timeout, and for jobs that are suspected of killing their process.
The processes start on demand and are reused. isolated_main.py is the code that they run.
"""

import logging
import os
import signal
import threading
from contextlib import suppress
from subprocess import TimeoutExpired
from time import monotonic, sleep

from django.db import Error

from django_plaxqueue.store.jobs.settle import Outcome
from django_plaxqueue.worker import isolated_main, reporting, sessions
from django_plaxqueue.worker.attempt import Run
from django_plaxqueue.worker.failures import WorkerTrouble, crash, failure, timed_out
from django_plaxqueue.worker.isolated_main import Reply, Stack, Work
from django_plaxqueue.worker.launch import kill_tree
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.shared import SharedAttempts, State

#: A process that has had no job for this long exits.
MAX_IDLE = 60.0
#: One that takes longer to load the site is killed.
START_TIMEOUT = 120.0
#: A crash can make suspects of thousands of async jobs, and each would need a process.
MAX_SUSPECTS = 8

_lifelines: set[int] = set()


def _close_lifeline(descriptor: int) -> None:
    _lifelines.discard(descriptor)
    os.close(descriptor)


def _close_lifelines() -> None:
    """A process that a handler forks must not keep isolated jobs alive after their child has died."""
    for descriptor in list(_lifelines):
        _close_lifeline(descriptor)


os.register_at_fork(after_in_child=_close_lifelines)


class IsolatedProcess:
    def __init__(self, options: Options, worker: str, label: str, shared: SharedAttempts) -> None:
        self.using, self.label, self.idle_since = options.using, sessions.new_label(label), monotonic()
        #: Where the job was at its timeout.
        self.stack = ""
        # Nothing is written to this pipe. Its closing, however this process ends, kills the other's group.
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

    def run(self, run: Run) -> Reply | None:
        """Return None if the process has died, or has to be killed."""
        route, started = run[0].route, monotonic()
        with suppress(OSError, EOFError):
            self.channel.send(
                Work(route.primitive, route.address.queue, [(each.row, each.slot) for each in run])
            )
            while True:
                if self.channel.poll(0.05):
                    if not isinstance(message := self.channel.recv(), Stack):
                        return message  # type: ignore[no-any-return]
                    self.stack = message.text
                elif self.process.poll() is not None or _must_be_killed(run, started):
                    break
        return None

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

    def run(self, run: Run) -> None:
        """Leave every attempt of the run ended."""
        if not run[0].suspect:
            self._run(run)
        elif self._suspects.acquire(blocking=False):
            try:
                self._run(run)
            finally:
                self._suspects.release()
        else:
            run[0].end("snooze", Outcome(run[0].id, run[0].token, delay=1.0), State.WAITING)

    def distrust_connections(self) -> None:
        self._distrusted_at = monotonic()

    def close_idle(self, seconds: float = MAX_IDLE) -> None:
        with self._lock:
            old = [each for each in self._idle if each.idle_since <= monotonic() - seconds]
            self._idle = [each for each in self._idle if each not in old]
        for process in old:
            process.channel.close()  # First, so that they all exit at once.
        for process in old:
            process.close()

    def _run(self, run: Run) -> None:
        try:
            process = self._take()
        except OSError as error:
            _could_not_start(run, error)
            return
        reply = process.run(run)
        if reply is None:
            overdue = [attempt.is_overdue(monotonic()) for attempt in run]
            process.kill()
            _end_without_reply(run, process, killed=any(overdue))
            return
        if reply.timed_out:
            process.kill()  # The exception may have struck anywhere, and have left programs running.
        elif reply.must_retire:
            process.close()
        else:
            with self._lock:
                process.idle_since = monotonic()
                self._idle.append(process)
        for attempt, ending in zip(run, reply.endings, strict=True):
            attempt.adopt(ending)

    def _take(self) -> IsolatedProcess:
        while True:
            with self._lock:
                if not self._idle:
                    break
                process = self._idle.pop()
            if process.process.poll() is None and process.idle_since > self._distrusted_at:
                return process
            process.close()
        return IsolatedProcess(*self._arguments)


def _must_be_killed(run: Run, started: float) -> bool:
    now = monotonic()
    if run[0].state == State.WAITING:
        return now > started + START_TIMEOUT
    # A batch goes on for as long as any of its jobs is wanted.
    running = [attempt for attempt in run if attempt.state == State.ISOLATED]
    return bool(running) and all(attempt.is_overdue(now) for attempt in running)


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
