"""One child, as its supervisor sees it."""

import logging
import multiprocessing
import os
import time
from collections import defaultdict
from contextlib import closing
from typing import Any

from django.db import connections

from django_plaxqueue import conf
from django_plaxqueue.client.job import ID, TOKEN
from django_plaxqueue.store.jobs.claim import AT, Row, held_by
from django_plaxqueue.store.jobs.settle import Action, Outcome, settle
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.records import WORKER_DIED
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker import board, child
from django_plaxqueue.worker.executor import failure, timed_out
from django_plaxqueue.worker.handlers import ON_SUCCESS, Handler
from django_plaxqueue.worker.link import Link
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.renewal import Renewal
from django_plaxqueue.worker.routes import Routes

logger = logging.getLogger("django_plaxqueue")

#: Time for a claim that a dead child had already sent to commit, so that recovery sees it.
SETTLE_DOWN = 0.1
#: A child with nothing left to do gets this long to exit. A thread that a job left behind can stop it.
EXIT_PATIENCE = 5.0


class Process:
    def __init__(self, options: Options, routes: Routes, name: str) -> None:
        self.using, self.routes, self.name = options.using, routes, name
        # Always spawned, whatever the site's own start method: a child inherits no connection or lock.
        context = multiprocessing.get_context("spawn")
        batch = max((handler.batch or 1 for _, handler in routes.handlers()), default=1)
        memory = context.RawArray("B", board.size(3 * MAX_BATCH + min(options.concurrency * batch, 50_000)))
        self.board = board.Board(memory)
        self.renewal = Renewal(self.using, name, self.board)
        databases = {alias: _for_child(entry) for alias, entry in connections.settings.items()}
        start_method = multiprocessing.get_start_method(allow_none=True)
        self.process = context.Process(
            target=child.main, args=(options, name, memory, databases, start_method)
        )
        self.process.start()
        #: When the supervisor killed it.
        self.killed_at: float | None = None
        #: It has ended, and then: its jobs have been dealt with.
        self.ended = self.recovered = False
        self._done_at: float | None = None
        self._revoked_at: dict[tuple[int, int], float] = {}

    @property
    def frozen(self) -> bool:
        """Whether a signal has stopped it. Its jobs are then better off with another worker."""
        try:
            return bool(os.waitid(os.P_PID, self.process.pid or 0, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
        except (ChildProcessError, AttributeError):  # macOS has waitid from Python 3.13.
            return False

    def kill(self) -> None:
        if self.killed_at is None and self.process.is_alive():
            self.killed_at = time.monotonic()
            self.process.kill()

    def enforce(self) -> None:
        """A thread cannot be stopped, so a job that outlasts its timeout or a cancel costs the process."""
        now, running = time.monotonic(), self.board.running()
        self._revoked_at = {
            job: self._revoked_at.get(job, now) for job in running if self.board.is_revoked(job[0])
        }
        grace = conf.settings().cancel_grace
        for slot, id in running:
            overdue = board.WAITING < self.board.state[slot] < now
            if self.killed_at is None and (overdue or self._revoked_at.get((slot, id), now) + grace < now):
                reason = (
                    "ran past its timeout"
                    if overdue
                    else "was cancelled or lost its lease, and has not stopped"
                )
                logger.warning("Job %s %s, so its process is killed.", id, reason, extra={"job_id": id})
                self.kill()
        if self.board.phase >= board.RETIRING and not any(self.board.jobs()):
            self._done_at = self._done_at or now
            if now > self._done_at + EXIT_PATIENCE and self.killed_at is None:
                logger.warning(
                    "Process %s has no jobs left and does not exit, so it is killed.", self.process.pid
                )
                self.kill()

    def recover(self) -> None:
        """Settle what the child held when it ended. Only a job that had started is charged.

        Give it a thread of its own: it may wait for the locks of the child's last statements.
        """
        if self.process.exitcode:
            time.sleep(SETTLE_DOWN)
        with closing(Link(self.using)) as link:
            link.insist(self._settle_held)
        self.recovered = True

    def _settle_held(self) -> None:
        states = {id: self.board.state[slot] for slot, id in self.board.jobs()}
        groups: defaultdict[tuple[Address, Action], list[Outcome]] = defaultdict(list)
        for address, row in held_by(self.using, self.name):
            action, outcome = self._outcome(address, row, states.get(row[ID], board.WAITING))
            groups[address, action].append(outcome)
        for (address, action), outcomes in groups.items():
            settle(address, action, outcomes)

    def _outcome(self, address: Address, row: Row, state: float) -> tuple[Action, Outcome]:
        plain = Outcome(row[ID], row[TOKEN])
        if state == board.SUCCEEDED:
            handler = self._handler(address, row)
            return ON_SUCCESS[handler.on_success if handler else "keep"], plain
        if self.killed_at is not None and board.WAITING < state < self.killed_at:
            handler = self._handler(address, row)
            return failure(handler, row, timed_out(handler))
        if state == board.WAITING or self.killed_at is not None:
            return "release", plain
        plain.error = f"{WORKER_DIED}: its process ended with exit code {self.process.exitcode}"
        plain.error_type = WORKER_DIED
        return "lose", plain

    def _handler(self, address: Address, row: Row) -> Handler | None:
        if task := row[AT["task"]]:
            return self.routes.tasks.handler(task) if self.routes.tasks else None
        place = self.routes.place(address.primitive)
        route = place and self.routes.find(place, address.queue, False)
        return route.handler if route else None


def _for_child(database: dict[str, Any]) -> dict[str, Any]:
    """What a child changes in the entry of DATABASES that it reads from the settings."""
    # A test run renames the database. A pool would hand jobs the connections that a restart broke.
    checks = database["CONN_HEALTH_CHECKS"] or bool(database["OPTIONS"].get("pool"))
    return {"NAME": database["NAME"], "CONN_HEALTH_CHECKS": checks}
