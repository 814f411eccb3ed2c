"""Which route to claim from next, and how many jobs."""

import math
from collections import deque
from dataclasses import dataclass
from time import monotonic

from django_plaxqueue.client.job import BODY
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.jobs import due
from django_plaxqueue.store.jobs.claim import AT, Claim, Request, Row
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker.routes import Route, Routes

POLL = 1.0
#: Each seat may have this many seconds of work waiting for it, so slow jobs get no prefetch.
PREFETCH = 0.05
PREFETCH_CHARACTERS = 4_000_000
#: A claim goes on from the last one, and starts from the head this often, to find late
#: commits, higher priorities and expired leases.
RESCAN = 0.1
#: A claim that finds several new jobs delays the next by this much for each. Claiming at every
#: notification from many producers would take the server's time from their sends.
GATHER = 0.0005
#: Jobs on their last attempt that are quicker than this run one at a time.
QUICK = 0.02


@dataclass(slots=True)
class Lane:
    """A route that may have due jobs."""

    route: Route
    not_before: float = 0.0
    #: Do not conclude that it is empty before this time: a notification covers sends until then.
    watch_until: float = 0.0
    after: Row | None = None
    #: It was empty until a notification, which says at what priority to look.
    just_notified: bool = False
    rescan_at: float = 0.0
    claimed_at: float = 0.0
    #: Under a stream of sends, notifications do not bring the next claim forward past this time.
    gather_until: float = 0.0
    #: The prefetch starts small and doubles, so that it never locks far more rows than it gets.
    most: int = 0
    limited: bool = False
    #: The job at its head must not wait in a prefetch.
    blocked: bool = False

    @property
    def batch(self) -> int:
        return (self.route.handler and self.route.handler.batch) or 1

    def prefetch(self, seats: int) -> int:
        """How many runs may wait."""
        seconds = self.route.pace.expected
        if seconds is None or seconds > PREFETCH or self.limited or self.blocked:
            return 0
        return min(int(seats * PREFETCH / max(seconds, 1e-6)), self.most // self.batch)

    def start(self, now: float) -> tuple[int | None, Row | None]:
        """The priority and the row to claim from. With neither, the claim looks at everything."""
        if self.after and now < self.rescan_at:
            return self.after[AT["priority"]], self.after
        return 0 if self.just_notified else None, None

    def careful(self, free: int, held: int, now: float) -> int:
        """How many jobs to claim that a crash would cost their last attempt.

        Quick ones spend most of their time between the claim and the start, where a neighbour
        that kills the worker would take them with it unstarted. So they go one by one.
        """
        if (self.route.pace.seconds or 0) > QUICK:
            return free
        if not held:
            return 1
        return free if now > self.claimed_at + 5 * QUICK else 0

    def claimed(self, request: Request, found: Claim, started: float, now: float) -> bool:
        """Take note of a claim, and return whether the lane may have more."""
        rows, full = found.rows, len(found.rows) == request.count
        self.limited, self.blocked = found.limited, found.blocker == "careful"
        self.just_notified = False
        if request.priority is None:
            # Behind an old transaction the walk from the head grows long: keep it a small part of the time.
            self.rescan_at = now + max(RESCAN, 10 * (now - started) if full else 0)
        self.after = rows[-1] if full else None
        if rows:
            self.claimed_at = now
            self.gather_until = 0 if full else now + min((len(rows) - 1) * GATHER, notify.QUIET)
            size = len(rows[0][BODY]) + len(rows[-1][BODY])
            self.most = min(max(4 * len(rows), self.most // 2), MAX_BATCH, 2 * PREFETCH_CHARACTERS // size)
        if found.blocker in ("limited", "busy"):
            self.not_before = now + min(found.wait or (0 if rows else 0.05), POLL)
        elif found.blocker == "held":
            return False
        elif not (full or request.after or found.blocker):
            watched = started < self.watch_until or request.priority is not None
            self.not_before = min(self.watch_until, now + notify.QUIET) if watched else math.inf
        return self.not_before != math.inf


class Lanes:
    """The lanes take turns, so that a flood in one does not starve another."""

    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self.active: dict[Route, Lane] = {}
        self.poll_at = self.polled_at = self.poll_started = 0.0
        #: Payloads, from the listener's thread.
        self.notifications: deque[str] = deque()
        self._poll_again_at = 0.0

    def next(self, now: float) -> Lane | None:
        return next((lane for lane in self.active.values() if lane.not_before <= now), None)

    def wake_at(self) -> float:
        return min([self.poll_at, *(lane.not_before for lane in self.active.values())])

    def end_turn(self, lane: Lane, more: bool) -> None:
        del self.active[lane.route]
        if more:
            self.active[lane.route] = lane

    def poll_soon(self) -> None:
        self.poll_at = min(self.poll_at, self.polled_at + notify.QUIET)

    def read_notifications(self, now: float) -> None:
        while self.notifications:
            payload = self.notifications.popleft()
            covered_until = now + (notify.STREAM if payload.endswith("+") else notify.QUIET)
            match payload.removesuffix("+").split():
                case [id, queue, notify.JOBS | notify.TASKS as kind] if place := self.routes.places.get(id):
                    if route := self.routes.find(place, queue, kind == notify.TASKS):
                        was_empty, lane = route not in self.active, self._activate(route)
                        lane.just_notified, lane.watch_until = was_empty, max(lane.watch_until, covered_until)
                        lane.not_before = lane.gather_until
                case _:
                    self.poll_soon()
                    self._poll_again_at = max(self._poll_again_at, covered_until)

    def poll(self) -> None:
        started = monotonic()
        found = due.lanes(self.routes.using, POLL)
        self.poll_started, now = started, monotonic()
        wait = POLL if started >= self._poll_again_at else notify.QUIET
        for each in found:
            for route in self.routes.of(each):
                if each.wait <= 0:
                    self._activate(route)
                else:
                    wait = min(wait, each.wait)
        # With thousands of busy queues a poll takes a while: keep it a small part of the time.
        self.polled_at = now + 5 * (now - started)
        self.poll_at = max(now + wait, self.polled_at)

    def _activate(self, route: Route) -> Lane:
        lane = self.active.get(route) or self.active.setdefault(route, Lane(route, most=MAX_BATCH // 10))
        lane.not_before, lane.just_notified = 0.0, False
        return lane
