"""The process that `runqueueworker` starts. It runs no job: it keeps children running, and stops them."""

import logging
import math
from collections.abc import Callable
from itertools import count
from threading import Thread
from time import monotonic

from django_plaxqueue.store.statements import acting_as
from django_plaxqueue.worker.bell import Bell
from django_plaxqueue.worker.board import FINISHED, RETIRING, STARTING
from django_plaxqueue.worker.chores import Chores
from django_plaxqueue.worker.keeper import Keeper
from django_plaxqueue.worker.link import start_thread
from django_plaxqueue.worker.options import Options, worker_name
from django_plaxqueue.worker.process import Process
from django_plaxqueue.worker.renewal import TICK
from django_plaxqueue.worker.routes import Routes

logger = logging.getLogger("django_plaxqueue")

#: After so many children in a row have died while starting, the worker gives up.
FAILED_STARTS = 5
#: How long the last words to the database may take. Whatever is left returns when its lease ends.
LAST_WORDS = 2.0


class CannotStart(Exception):
    pass


class Supervisor:
    def __init__(self, options: Options, routes: Routes) -> None:
        self.options, self.routes, self.name = options, routes, worker_name()
        self.children: list[Process] = []
        self.keeper = Keeper(options, routes, self.name, self.children)
        self.chores = Chores(options.using, self.keeper.registered)
        self.bell = Bell()
        self.kill_at = math.inf
        #: How many children to keep at work. With --burst, each that finds nothing due lowers it.
        self.wanted = options.processes
        self.failed_starts = 0
        self._numbers = count(1)

    def stop(self, *args: object) -> None:
        """The first call lets running jobs finish. The second, or the end of the grace, kills them."""
        self.kill_at = monotonic() + (self.options.grace if self.kill_at == math.inf else 0)
        self.bell.ring()

    def run(self) -> None:
        threads = [self._start("keeper", self.keeper.run), self._start("chores", self.chores.run)]
        logger.info("Worker %s started.", self.name)
        try:
            while self._has_work():
                self._tend()
                self.bell.wait(TICK)
        finally:
            for child in self.children:
                child.kill()
            self.keeper.over.set()
            self.chores.over.set()
            deadline = min(monotonic(), self.kill_at + LAST_WORDS / 2) + LAST_WORDS
            for thread in threads:
                thread.join(max(0, deadline - monotonic()))
        logger.info("Worker %s stopped.", self.name)

    def _has_work(self) -> bool:
        if self.kill_at != math.inf:
            return bool(self.children) and monotonic() < self.kill_at + LAST_WORDS
        return bool(self.children or self.wanted or not self.chores.tidied.is_set())

    def _start(self, name: str, function: Callable[[], None]) -> Thread:
        def as_worker() -> None:
            with acting_as(f"worker:{self.name}"):
                function()

        return start_thread(name, as_worker)

    def _tend(self) -> None:
        if self.kill_at != math.inf and not self.keeper.stopping:
            self.keeper.stopping = True
            logger.info("Stopping. Running jobs have %gs to finish.", self.options.grace)
            for child in self.children:
                child.process.terminate()
        for child in list(self.children):
            if child.recovered:
                self.children.remove(child)
            elif child.process.exitcode is not None:
                self._note_end(child)
            elif monotonic() >= self.kill_at:
                child.kill()
            else:
                child.enforce()
        if not self.keeper.stopping and (self.chores.begun.is_set() or not self.options.burst):
            # A retiring child may take long over its last job, so its successor starts beside it.
            # Not with --burst, where it could find nothing due and leave before those jobs go back.
            serving = sum(
                self.options.burst or (child.board.phase != RETIRING and not child.ended)
                for child in self.children
            )
            for _ in range(min(self.wanted - serving, 2 * self.options.processes - len(self.children))):
                self.children.append(Process(self.options, self.routes, f"{self.name}/{next(self._numbers)}"))

    def _note_end(self, child: Process) -> None:
        if child.ended:
            return
        phase, code = child.board.phase, child.process.exitcode
        if phase == FINISHED:
            self.wanted -= 1
        if code and child.killed_at is None and not (self.keeper.stopping and phase == STARTING):
            logger.error("Process %s of the worker ended with exit code %s.", child.process.pid, code)
        self.failed_starts = self.failed_starts + 1 if phase == STARTING and not self.keeper.stopping else 0
        child.ended = True
        self._start("recovery", child.recover)
        if self.failed_starts >= FAILED_STARTS:
            raise CannotStart("The worker's processes keep ending as they start. Their errors are above.")
