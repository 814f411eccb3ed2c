"""One child, as its supervisor sees it."""

import logging
import os
from time import monotonic

from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker import child, programs, recovery, reporting, sessions
from django_plaxqueue.worker.launch import kill_tree
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.renewal import Renewal
from django_plaxqueue.worker.routes import Routes
from django_plaxqueue.worker.shared import RUNNING, Entry, Phase, SharedAttempts, State

#: A child with nothing left to do gets this long to exit. A thread that a job left behind can stop it.
EXIT_TIMEOUT = 5.0
#: A kill waits no longer than this for a blocked process, event loop or signal receiver.
BLOCKED_TIMEOUT = 30.0
#: An outcome that has waited this long to be stored makes the worker unhealthy.
STORE_TIMEOUT = 15.0


class ChildProcess:
    def __init__(self, options: Options, routes: Routes, name: str) -> None:
        self._routes, self._name, self._label = routes, name, sessions.new_label()
        batch = max((handler.batch or 1 for _, handler in routes.handlers()), default=1)
        self.shared = SharedAttempts.create(3 * MAX_BATCH + min(options.concurrency * batch, 50_000))
        self.renewal = Renewal(options.using, self.shared)
        memory = self.shared.descriptor
        try:
            self.process, self._channel = programs.labelled(options.launcher, self._label).start(
                child.main, options, name, self._label, memory, descriptors=[memory]
            )
        finally:
            os.close(memory)
        #: When the supervisor killed it.
        self.killed_at: float | None = None
        #: Whether the process has ended, and whether its jobs have been settled since.
        self.ended = self.recovered = False
        self._killed_for_a_job = False
        self._idle_since: float | None = None
        self._unstored: dict[int, float] = {}

    @property
    def frozen(self) -> bool:
        """Whether a signal has stopped it. Its jobs are then better off with another worker."""
        try:
            return bool(os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
        except (ChildProcessError, AttributeError):  # macOS has waitid from Python 3.13.
            return False

    @property
    def stalled(self) -> bool:
        """Whether its outcomes are not being stored."""
        return min(self._unstored.values(), default=monotonic()) < monotonic() - STORE_TIMEOUT

    def kill(self) -> None:
        if self.killed_at is None and self.process.poll() is None:
            self.killed_at = monotonic()
            kill_tree(self.process.pid)

    def watch(self) -> None:
        """Replace a child that has a job which will not stop, and kill it once its other jobs are over."""
        shared, now = self.shared, monotonic()
        if self.killed_at is not None:
            return
        entries = list(shared.entries(claimed_before=now - 0.5))
        ended = (entry for entry in entries if entry.state not in (State.WAITING, *RUNNING))
        self._unstored = {entry.serial: self._unstored.get(entry.serial, now) for entry in ended}
        # An isolated job is left to the child, which can kill it alone.
        overdue = [
            e for e in entries if e.state != State.ISOLATED and shared.is_overdue(e.slot, e.serial, now)
        ]
        if overdue and not shared.must_retire:
            shared.must_retire = True
            message = "Job %s has not stopped. Its process is replaced, and killed when its other jobs end."
            reporting.log(logging.WARNING, message, overdue[0].id, extra={"job_id": overdue[0].id})
        claims_no_more = shared.phase >= Phase.RETIRING or shared.stopping or now > shared.threads_seen_at + 2
        if shared.phase == Phase.STARTING or not claims_no_more or self._has_work(overdue, now):
            self._idle_since = None
        elif overdue:
            self._killed_for_a_job = True
            self.kill()
        elif shared.phase >= Phase.RETIRING:
            self._idle_since = self._idle_since or now
            if now > self._idle_since + EXIT_TIMEOUT:
                message = "Process %s has no jobs left and does not exit, so it is killed."
                reporting.log(logging.WARNING, message, self.process.pid)
                self.kill()

    def recover(self) -> None:
        """Give it a thread of its own: it may wait for the locks of the child's last statements."""
        self._channel.close()
        if any(entry.state in RUNNING for entry in self.shared.entries()):
            programs.kill_labelled(self._label)
        end = recovery.ProcessEnd(self.process.returncode, self.killed_at, self._killed_for_a_job)
        recovery.recover(self._routes, self._name, self._label, self.shared, end)
        self.recovered = True

    def _has_work(self, overdue: list[Entry], now: float) -> bool:
        """Whether a kill would cost anything that can still come to an end."""
        shared = self.shared
        if overdue and now > shared.threads_seen_at + BLOCKED_TIMEOUT:
            return False
        loop_is_blocked = bool(overdue) and now > shared.loop_seen_at + BLOCKED_TIMEOUT
        return now < shared.reporting_since + BLOCKED_TIMEOUT or any(
            entry not in overdue and not (loop_is_blocked and entry.state == State.ON_LOOP)
            for entry in shared.entries()
        )
