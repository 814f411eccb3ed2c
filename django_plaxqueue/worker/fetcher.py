"""The claim loop of the worker and of drain(). Routes take turns, so a flood in one starves no other."""

from collections import deque
from collections.abc import Sequence
from itertools import groupby
from time import monotonic
from typing import NamedTuple

from django_plaxqueue.errors import NotFound, Paused
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.jobs import due
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from django_plaxqueue.store.jobs.claimed import AT, Row, held_by
from django_plaxqueue.store.jobs.settle import Action, Outcome, settle
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker import middleware
from django_plaxqueue.worker.attempt import Attempt, Run
from django_plaxqueue.worker.backlog import POLL, QUICK, START_WITHIN, Backlog
from django_plaxqueue.worker.handlers import NOT_LOADED
from django_plaxqueue.worker.routes import Route, Routes
from django_plaxqueue.worker.shared import SharedAttempts

#: After the worker has failed a job, as for lack of a connection, its queue is left alone this long.
BACK_OFF = 1.0

_ID, _TOKEN, _LEASE, _TASK, _KEY = (AT[name] for name in ("id", "token", "lease", "task", "concurrency_key"))


class Room(NamedTuple):
    """What the caller can take on."""

    #: How many runs it does at once, and how many more could start now.
    places: int
    free: int
    #: Runs that are claimed, and wait for a place.
    waiting: int
    #: The most jobs that it wants.
    jobs: int = MAX_BATCH
    #: The most runs that may wait for a place.
    ahead: int = MAX_BATCH


class Fetcher:
    def __init__(
        self,
        routes: Sequence[Routes],
        worker: str,
        shared: SharedAttempts,
        *,
        in_worker: bool,
        lease: float | None = None,
    ) -> None:
        """With `in_worker`, unlike in drain(), a claim goes on from the last and waits little for locks.

        `lease` overrides those of the routes.
        """
        self._routes, self._worker, self._shared = routes, worker, shared
        self._in_worker, self._lease = in_worker, lease
        #: In the order of their turns.
        self.backlogs: dict[Route, Backlog] = {}
        #: From other threads: payloads of notifications, and the routes of outcomes that were stored.
        self.notifications: deque[str] = deque()
        self._stored: deque[tuple[Route, Action | None]] = deque()
        #: After a fetch that had no room: there is some once no more than this many runs wait.
        self.low_water = -1
        self.poll_at = self.polled_from = self._earliest_poll = self._poll_again_at = 0.0
        self._last_poll_took = 0.0
        self._keyed: set[Route] = set()
        self._paused_until: dict[Route, float] = {}
        #: For each route, the last attempt that was claimed from it.
        self._latest: dict[Route, Attempt] = {}
        #: A claim got no answer, and may have leased jobs all the same.
        self._in_doubt = False

    def fetch(self, room: Room) -> list[Run] | None:
        """Make one poll or one claim. Return None if there is none to make until something changes."""
        now = monotonic()
        self._read_messages(now)
        if self._in_doubt:
            self._give_back_unseen()
        elif now >= self.poll_at:
            self._poll()
        elif backlog := next((each for each in self.backlogs.values() if each.not_before <= now), None):
            return self._take_turn(backlog, room, now)
        else:
            return None
        return []

    def next_turn_at(self) -> float:
        return min([self.poll_at, *(backlog.not_before for backlog in self.backlogs.values())])

    def stored(self, route: Route, action: Action | None) -> None:
        self._stored.append((route, action))

    def _take_turn(self, backlog: Backlog, room: Room, now: float) -> list[Run] | None:
        route, batch = backlog.route, backlog.batch
        free = 0 if room.waiting else room.free
        prefetch = min(backlog.prefetch(free if backlog.limited else room.places), room.ahead)
        self.low_water = prefetch // 2 if prefetch else -1
        wanted = (free + (prefetch if prefetch > room.places else prefetch - room.waiting)) * batch
        # The shared table fills up when outcomes cannot be stored, which holds claims back.
        count = min(wanted, MAX_BATCH // batch * batch, len(self._shared.free), room.jobs)
        if count <= 0 or room.waiting > prefetch // 2:
            return None  # It keeps its turn, or quick queues would leave a slow one no place.
        at_risk = min(free, self._may_risk(backlog, now))
        if now < self._paused_until.get(route, 0) or (backlog.at_risk and not at_risk):
            backlog.not_before = max(self._paused_until.get(route, 0), now + QUICK)
            return []
        priority, after = backlog.position(now) if self._in_worker else (None, None)
        request = Request(
            count,
            self._lease or route.lease,
            tasks=route.handler is None,
            worker=self._worker,
            free=free * batch,
            soon=backlog.soon(free) * batch,
            start_within=START_WITHIN if prefetch or self._in_worker else None,
            at_risk=at_risk * batch,
            priority=priority,
            after=after,
            limited=backlog.limited,
            freed_keys=backlog.freed_keys,
            lock_wait=0.02 if self._in_worker else 1.0,
            admit_rounds=1,
        )
        return self._claim(backlog, request)

    def _may_risk(self, backlog: Backlog, now: float) -> int:
        """How many runs to claim that the death of the whole worker would cost their last attempt.

        Quick ones spend most of their time between the claim and the start, and would die unstarted.
        So each waits for the outcome of the one before it, unless that turns out to be slow.
        """
        latest = self._latest.get(backlog.route)
        if not backlog.is_quick:
            return MAX_BATCH
        if latest is None or not latest.is_held:
            return 1
        return MAX_BATCH if now > self._shared.claimed_at[latest.slot] + 5 * QUICK else 0

    def _claim(self, backlog: Backlog, request: Request) -> list[Run]:
        route, started, self._in_doubt = backlog.route, monotonic(), True
        try:
            found = claim(route.address, request)
        except (Paused, NotFound):
            self._in_doubt = False
            del self.backlogs[route]
            return []
        self._in_doubt = False
        self.poll_at = min(self.poll_at, max(monotonic() + found.next_turn, self._earliest_poll))
        was_at_risk, more = backlog.at_risk, backlog.update(request, found, started, monotonic())
        if found.rows or found.blocker != Blocker.NO_ROOM:
            del self.backlogs[route]
            if more:
                self.backlogs[route] = backlog
        if not found.rows:
            return []
        if found.in_turns and any(each.after for each in self.backlogs.values()):
            # A claim over many tenants is slow. Other busy queues get as much time, and not just one turn.
            ended = monotonic()
            backlog.not_before = max(backlog.not_before, ended + min(ended - started, POLL / 4))
        runs = self._runs(route, found.rows, started)
        if was_at_risk or (len(found.rows) < request.count and (found.blocker or route in self._keyed)):
            runs[-1][-1].is_awaited = True
        return runs

    def _runs(self, route: Route, rows: list[Row], claimed_at: float) -> list[Run]:
        shared, handler, tasks = self._shared, route.handler, self._routes[0].tasks
        loaded = tasks.loaded if tasks else {}
        attempts = [
            Attempt(
                route,
                handler or loaded.get(row[_TASK], NOT_LOADED),
                row,
                shared,
                shared.add(row[_ID], row[_TOKEN], claimed_at, row[_LEASE]),
            )
            for row in rows
        ]
        self._latest[route] = attempts[-1]
        if any(row[_KEY] for row in rows):
            self._keyed.add(route)
        if handler is None or handler.batch is None:
            return [(attempt,) for attempt in attempts]
        return _batches(attempts, handler.batch)

    def _read_messages(self, now: float) -> None:
        while self._stored:
            route, action = self._stored.popleft()
            if (latest := self._latest.get(route)) and not latest.is_held:
                del self._latest[route]
                if latest.outcome.in_workflow:  # Its next job may be in any queue.
                    self.poll_at = min(self.poll_at, self._earliest_poll)
            if action == "interrupt":
                self._paused_until[route] = now + BACK_OFF
            # The outcome may have made way for the next job, and no notification need say so.
            elif route in self._keyed:
                keyed = self._activate(route)
                keyed.after, keyed.freed_keys = None, True
                if route not in self._latest:
                    self._keyed.discard(route)
            elif (backlog := self.backlogs.get(route)) and (backlog.at_risk or backlog.held_back):
                self._activate(route)
        while self.notifications:
            self._notified(self.notifications.popleft(), now)

    def _notified(self, payload: str, now: float) -> None:
        routes = self._routes[0]
        covered_until = now + (notify.STREAM if payload.endswith("+") else notify.QUIET)
        match payload.removesuffix("+").split():
            case [id, queue, notify.JOBS | notify.TASKS as kind] if primitive := routes.primitives.get(id):
                if route := routes.find(primitive, queue, kind == notify.TASKS):
                    was_empty, backlog = route not in self.backlogs, self._activate(route)
                    backlog.just_notified, backlog.not_before = was_empty, backlog.batch_until
                    backlog.watch_until = max(backlog.watch_until, covered_until)
            case _:
                self.poll_at = min(self.poll_at, self._earliest_poll + notify.QUIET)
                self._poll_again_at = max(self._poll_again_at, covered_until)

    def _poll(self) -> None:
        started = monotonic()
        found = due.next_work(self._routes[0].using, POLL)
        self.polled_from, now = started, monotonic()
        wait = POLL if started >= self._poll_again_at else notify.QUIET
        for each in found:
            for route in (route for routes in self._routes for route in routes.of(each)):
                if each.wait <= 0:
                    self._activate(route)
                else:
                    wait = min(wait, each.wait)
        # With thousands of busy queues a poll takes a while: keep it a small part of the time.
        # One slow poll is no sign of that, since the process or the database may have stalled.
        self._earliest_poll = now + 5 * min(now - started, self._last_poll_took)
        self._last_poll_took = now - started
        self.poll_at = max(now + wait, self._earliest_poll)

    def _activate(self, route: Route) -> Backlog:
        backlog = self.backlogs.get(route) or self.backlogs.setdefault(route, Backlog(route))
        backlog.not_before, backlog.just_notified = 0.0, False
        return backlog

    def _give_back_unseen(self) -> None:
        """Left to expire, their leases would cost attempts that never started."""
        seen = {(entry.id, entry.token) for entry in self._shared.entries()}
        for address, row in held_by(self._routes[0].using, self._worker):
            if (row[_ID], row[_TOKEN]) not in seen:
                settle(address, "release", [Outcome(row[_ID], row[_TOKEN])])
        self._in_doubt = False


def _batches(attempts: list[Attempt], size: int) -> list[Run]:
    def kind(attempt: Attempt) -> object:
        return attempt if attempt.suspect else middleware.batch_key(attempt.row[AT["meta"]])

    groups = (tuple(group) for _, group in groupby(attempts, kind))
    return [group[n : n + size] for group in groups for n in range(0, len(group), size)]
