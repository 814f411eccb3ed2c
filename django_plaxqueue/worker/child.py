"""A child process: it claims jobs, runs them and stores their outcomes."""

import gc
import logging
import math
import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from time import monotonic
from typing import Any

import django
from django.conf import settings

from django_plaxqueue.errors import NotFound, Paused
from django_plaxqueue.store.db.listener import Watch, watching
from django_plaxqueue.store.jobs.claim import AT, Request, claim, held_by
from django_plaxqueue.store.jobs.settle import Outcome, settle
from django_plaxqueue.store.statements import actor
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker.bell import Bell
from django_plaxqueue.worker.board import FINISHED, RETIRING, SERVING, Board
from django_plaxqueue.worker.desk import Desk
from django_plaxqueue.worker.lanes import POLL, Lane, Lanes
from django_plaxqueue.worker.link import Link, Unreachable, start_thread, vital
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.seats import Seats

logger = logging.getLogger("django_plaxqueue")

#: A prefetched job that has not started by then goes back, for another worker to run.
PATIENCE = 0.5
#: How long a child stands still for a job that must run alone, before it asks for a successor.
ALONE_PATIENCE = 2.0
#: Once the supervisor is gone nobody renews leases, so running jobs get only this long.
ORPHAN_GRACE = 3.0
#: While jobs keep ending, outcomes gather this long, to be stored in fewer statements.
LINGER = 0.005
#: With more jobs waiting their turn, they gather this many times as long.
LINGERS = 5


def main(
    options: Options, name: str, memory: Any, databases: dict[str, Any], start_method: str | None
) -> None:
    multiprocessing.set_start_method(start_method, force=True)
    for alias, database in databases.items():
        settings.DATABASES[alias].update(database)
    django.setup()
    options.set_up_logging()
    actor.set(f"worker:{name}")
    Child(options, name, Board(memory)).run()


class Child:
    def __init__(self, options: Options, name: str, board: Board) -> None:
        self.options, self.name, self.board = options, name, board
        self.lanes = Lanes(routes := options.routes())
        self.desk = Desk(board, routes.tasks, patient=False)
        self.bell = Bell()
        self.seats = Seats(self.desk, options.concurrency, self.bell)
        self.link = Link(options.using, self._cut_handlers)
        self.jobs_left = options.max_jobs or math.inf
        self.retiring = False
        #: A claim got no answer, and may have leased jobs all the same.
        self.in_doubt = False
        #: Since when it has been waiting for, or running, a job that must run alone.
        self.alone_since: float | None = None
        self.tended_at = self.stored_at = 0.0

    @vital
    def run(self) -> None:
        self._handle_signals()
        start_thread("settler", self._store_outcomes)
        start_thread("orphan", self._outlive_nobody)
        # A batch is thousands of short-lived objects. By default they would keep setting off
        # collections that walk all of Django.
        gc.freeze()
        gc.set_threshold(20_000)
        self.board.phase = SERVING
        with watching(self.options.using, Watch(self._notified)):
            while not (self.desk.stopping or self._spent()) and not self._finished():
                with suppress(Unreachable):
                    self._step()
        if self.retiring:
            self.board.phase = RETIRING
        while self.board.held:
            self._tend(math.inf if self.desk.stopping else monotonic())
            self.bell.wait(0.05)
        if self.options.burst and not self.retiring:
            self.board.phase = FINISHED

    def _step(self) -> None:
        lanes, now = self.lanes, monotonic()
        if now > self.tended_at + 0.05:
            self._tend(now)
        lanes.read_notifications(now)
        lane = lanes.next(now)
        if self.alone_since is not None and not self.board.held:
            self.alone_since = None
        if self.in_doubt:
            self.link.call(self._give_back_unseen)
        elif now >= lanes.poll_at:
            self.link.call(lanes.poll)
        elif lane is None:
            self.bell.wait(min(lanes.wake_at() - now, 0.05 if self.board.held else POLL))
        elif self.alone_since is None and (request := self._request(lane, now)):
            self._claim(lane, request)
        else:
            self.bell.wait(0.05)

    def _request(self, lane: Lane, now: float) -> Request | None:
        """What to claim now, or None to wait. The lane keeps its turn meanwhile."""
        seats, held, batch = self.seats, self.board.held, lane.batch
        prefetch = lane.prefetch(seats.count)
        seats.low_water = prefetch // 2 if prefetch else -1
        waiting = len(seats.waiting)
        if waiting > prefetch // 2:
            return None
        free = 0 if waiting else seats.free
        wanted = (free + (prefetch if prefetch > seats.count else prefetch - waiting)) * batch
        # The board fills up when outcomes cannot be stored, which holds claims back.
        count = int(min(wanted, MAX_BATCH // batch * batch, len(self.board.free), self.jobs_left))
        careful = min(lane.careful(free, held, now), free) * batch
        if count <= 0 or (lane.blocked and not careful):
            return None
        priority, after = lane.start(now)
        return Request(
            count,
            lane.route.lease,
            tasks=lane.route.handler is None,
            worker=self.name,
            free=free * batch,
            careful=careful,
            busy=bool(held),
            priority=priority,
            after=after,
            patience=0.02,
        )

    def _claim(self, lane: Lane, request: Request) -> None:
        started = monotonic()
        try:
            found = self.link.call(claim, lane.route.address, request)
        except (Paused, NotFound):
            self.lanes.end_turn(lane, more=False)
            return
        except Unreachable:
            self.in_doubt = True
            raise
        now = monotonic()
        more = lane.claimed(request, found, started, now)
        if found.blocker == "alone":
            self.alone_since = now
        if found.rows or found.blocker not in ("alone", "careful"):
            self.lanes.end_turn(lane, more)
        if found.rows:
            self.jobs_left -= len(found.rows)
            runs = self.desk.take_in(lane.route, found.rows, started)
            # Counted from before the claim, so that after a stall no job starts whose lease is over.
            lease = min(row[AT["lease"]] for row in found.rows) if request.tasks else lane.route.lease
            self.seats.add(runs, min(now + PATIENCE, started + lease))

    def _give_back_unseen(self) -> None:
        """Left to expire, their leases would cost attempts that never started."""
        seen = {id for _, id in self.board.jobs()}
        for address, row in held_by(self.options.using, self.name):
            if row[AT["id"]] not in seen:
                settle(address, "release", [Outcome(row[AT["id"]], row[AT["token"]])])
        self.in_doubt = False

    def _tend(self, now: float) -> None:
        self.tended_at = monotonic()
        for _, jobs in self.seats.give_back(now):
            jobs[0]._route.pace.forget()
            self.jobs_left += len(jobs)
        self.seats.cancel_revoked()

    def _spent(self) -> bool:
        """Whether to make way for a fresh process."""
        limit = self.options.max_memory
        if self.jobs_left <= 0 or (
            self.alone_since is not None and monotonic() > self.alone_since + ALONE_PATIENCE
        ):
            self.retiring = True
        elif limit and self.stored_at and _peak_memory() > limit:
            logger.info("This process has passed --max-memory, so it makes way for a new one.")
            self.retiring = True
        return self.retiring

    def _finished(self) -> bool:
        """With --burst: nothing is held, and a poll since the last outcome has found nothing due."""
        if not self.options.burst or self.board.held or self.lanes.active:
            return False
        if self.lanes.poll_started <= self.stored_at:
            self.lanes.poll_at = 0.0
        return self.lanes.poll_started > self.stored_at

    def _store_outcomes(self) -> None:
        actor.set(f"worker:{self.name}")
        link, desk = Link(self.options.using), self.desk
        while True:
            if not desk.endings:
                desk.bell.wait(0.25 if self.board.held else POLL)
            if not desk.endings and not desk.behind_on_progress:
                continue
            for _ in range(LINGERS if self.seats.waiting else 1):
                if 0 < len(desk.endings) < min(self.board.held, MAX_BATCH // 2):
                    time.sleep(LINGER)
            self.stored_at = math.inf
            link.insist(desk.store)
            self.stored_at = monotonic()
            self.bell.ring()

    def _notified(self, payload: str) -> None:
        self.lanes.notifications.append(payload)
        self.bell.ring()

    def _cut_handlers(self) -> None:
        for hygiene in self.seats.hygienes:
            hygiene.cut(self.options.using)

    def _stop(self, *args: object) -> None:
        self.desk.stopping = True
        self.bell.ring()

    def _handle_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        # A process that a handler forks must still die of SIGTERM.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def _outlive_nobody(self) -> None:
        supervisor = multiprocessing.parent_process()
        assert supervisor is not None
        supervisor.join()
        self._stop()
        time.sleep(ORPHAN_GRACE)
        os._exit(1)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
