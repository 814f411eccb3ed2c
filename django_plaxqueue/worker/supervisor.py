"""The process that `runqueueworker` starts. It runs no job: it keeps children running, and stops them."""

import atexit
import logging
import math
import os
from contextlib import suppress
from itertools import count
from time import monotonic

from django_plaxqueue.store.statements import acting_as
from django_plaxqueue.worker import reporting
from django_plaxqueue.worker.child_process import ChildProcess
from django_plaxqueue.worker.heartbeat import Heartbeat
from django_plaxqueue.worker.maintenance import Maintenance
from django_plaxqueue.worker.options import Options, worker_name
from django_plaxqueue.worker.renewal import TICK
from django_plaxqueue.worker.routes import Routes
from django_plaxqueue.worker.shared import RUNNING, Phase
from django_plaxqueue.worker.threads import start_thread
from django_plaxqueue.worker.wakeup import Wakeup

#: After so many children in a row have died while starting, the worker gives up.
FAILED_STARTS = 5
#: Timeout for the final statements at shutdown. Whatever is left returns when its lease ends.
SHUTDOWN_TIMEOUT = 2.0


class CannotStart(Exception):
    pass


class Supervisor:
    def __init__(self, options: Options, routes: Routes) -> None:
        self._options, self._routes, self._name = options, routes, worker_name()
        self._children: list[ChildProcess] = []
        self._heartbeat = Heartbeat(options, routes, self._name, self._children)
        self._maintenance = Maintenance(options.using, self._heartbeat.registered, routes)
        self._wakeup = Wakeup()
        self._kill_at = math.inf
        #: How many children to keep serving. With --burst, each that finds nothing due lowers it.
        self._wanted = options.processes
        self._failed_starts, self._start_at, self._gave_up = 0, 0.0, False
        self._possible_deaths = 0.0
        self._numbers = count(1)

    def stop(self, *args: object) -> None:
        """The first call lets running jobs finish. The second, or the end of the grace, kills them."""
        self._kill_at = monotonic() + (self._options.grace if self._kill_at == math.inf else 0)
        self._wakeup.set()

    def run(self) -> None:
        reporting.set_background(True)
        try:
            with acting_as(f"worker:{self._name}"):
                self._supervise()
            if self._gave_up:
                raise CannotStart("The worker's processes keep ending as they start. Their errors are above.")
            reporting.log(logging.INFO, "Worker %s stopped.", self._name)
        finally:
            reporting.flush(min(self._options.grace, max(self._kill_at - monotonic(), 0.5)))
            reporting.set_background(False)
            if reporting.logs.backlog or reporting.receivers.backlog:
                # At exit, logging would wait for ever for the lock of a handler that is stuck.
                atexit.register(os._exit, int(self._gave_up))

    def _supervise(self) -> None:
        threads = [
            start_thread("heartbeat", self._heartbeat.run),
            start_thread("maintenance", self._maintenance.run),
        ]
        reporting.log(logging.INFO, "Worker %s started.", self._name)
        try:
            while self._has_work():
                self._watch_children()
                self._start_children()
                self._reap_orphans()
                self._wakeup.wait(TICK)
        finally:
            for child in self._children:
                child.kill()
            self._heartbeat.over.set()
            self._maintenance.over.set()
            deadline = min(monotonic(), self._kill_at + SHUTDOWN_TIMEOUT / 2) + SHUTDOWN_TIMEOUT
            for thread in threads:
                thread.join(max(0, deadline - monotonic()))

    def _has_work(self) -> bool:
        if self._kill_at != math.inf:
            return bool(self._children) and monotonic() < self._kill_at + SHUTDOWN_TIMEOUT
        maintenance = self._maintenance
        if self._children or self._wanted or maintenance.is_behind or not maintenance.kept_up.is_set():
            return True
        if maintenance.changed_jobs.is_set():  # A burst also runs the callbacks of the jobs that died in it.
            maintenance.changed_jobs.clear()
            self._wanted = 1
        return bool(self._wanted)

    def _watch_children(self) -> None:
        if self._kill_at != math.inf and not self._heartbeat.stopping:
            self._heartbeat.stopping = True
            reporting.log(logging.INFO, "Stopping. Running jobs have %gs to finish.", self._options.grace)
            for child in self._children:
                child.shared.stopping = True
                child.process.terminate()
        if (count := sum(child.shared.possible_deaths for child in self._children)) != self._possible_deaths:
            self._possible_deaths = count
            self._maintenance.hurry()
        for child in list(self._children):
            if child.recovered:
                self._maintenance.hurry()
                self._children.remove(child)
                if child.shared.phase != Phase.FINISHED:
                    self._wanted = max(self._wanted, 1)  # Its jobs may be due again.
            elif child.ended:
                continue
            elif child.process.poll() is not None:
                self._note_end(child)
            elif monotonic() >= self._kill_at:
                child.kill()
            else:
                child.watch()

    def _start_children(self) -> None:
        options = self._options
        if self._kill_at != math.inf or (options.burst and not self._maintenance.begun.is_set()):
            return
        # A retiring child may take long over its last jobs, so its successor starts beside it. The
        # limit is reached only when so many have jobs running that all of the worker's places are taken.
        serving = sum(child.shared.phase != Phase.RETIRING and not child.ended for child in self._children)
        if serving >= self._wanted or monotonic() < self._start_at:
            return
        most = options.processes * (options.concurrency + 1)
        busy = sum(any(child.shared.entries()) for child in self._children)
        # One that only waits for its receivers takes no place, but still takes memory.
        for _ in range(min(self._wanted - serving, most - busy, 4 * most - len(self._children))):
            try:
                self._children.append(
                    ChildProcess(options, self._routes, f"{self._name}/{next(self._numbers)}")
                )
            except OSError as error:
                reporting.warn_now_and_then("A process could not be started, so trying again: %s", error)
                self._start_at = monotonic() + 1
                return

    def _note_end(self, child: ChildProcess) -> None:
        phase, code, stopping = child.shared.phase, child.process.returncode, self._heartbeat.stopping
        if phase == Phase.FINISHED:
            self._wanted -= 1
        if code and child.killed_at is None and not (stopping and phase == Phase.STARTING):
            message = "Process %s of the worker ended with exit code %s."
            running = [entry.id for entry in child.shared.entries() if entry.state in RUNNING]
            reporting.log(logging.ERROR, message, child.process.pid, code, extra={"job_ids": running})
        self._failed_starts = self._failed_starts + 1 if phase == Phase.STARTING and not stopping else 0
        child.ended = True
        start_thread("recovery", child.recover)
        if self._failed_starts >= FAILED_STARTS and not self._gave_up:
            self._gave_up = True
            self.stop()

    def _reap_orphans(self) -> None:
        """Process 1 of a container inherits every orphan, and each stays a zombie until it is waited for."""
        own = {child.process.pid for child in self._children if not child.ended}
        with suppress(ChildProcessError):
            while os.getpid() == 1 and (
                found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ):
                if found.si_pid in own:
                    return
                os.waitpid(found.si_pid, 0)
