"""What a fetcher knows of one route that may have due jobs: when to claim from it, and how many."""

import math
from dataclasses import dataclass

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.jobs.claim_request import Blocker, Claim, Request
from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker.routes import Route

POLL = 1.0
#: A prefetched job that has not started by then goes back, for another worker to run.
START_WITHIN = 0.5
#: Each place in the pool may have this many seconds of work waiting for it, so slow jobs get no prefetch.
PREFETCH = 0.05
PREFETCH_CHARACTERS = 4_000_000
#: A claim goes on from the last one, and starts from the head this often, to find late
#: commits, higher priorities and expired leases.
RESCAN = 0.1
#: A claim that finds several new jobs delays the next by this much for each. Claiming at every
#: notification from many producers would take the server's time from their sends.
BATCHING_DELAY = 0.0005
#: Jobs that are at risk, and quicker than this, are claimed one at a time.
QUICK = 0.02
#: About as long as a claim takes. A job that starts within this time keeps no other worker from a limit.
SOON = 0.001


@dataclass(slots=True)
class Backlog:
    route: Route
    not_before: float = 0.0
    #: Do not conclude that it is empty before this time: a notification covers sends until then.
    watch_until: float = 0.0
    #: The last row of a claim that left jobs behind, which the next one goes on from.
    after: Row | None = None
    #: It was empty until a notification, which says at what priority to look.
    just_notified: bool = False
    rescan_at: float = 0.0
    #: Under a stream of sends, notifications do not bring the next claim forward past this time.
    batch_until: float = 0.0
    #: The most jobs to prefetch. It starts small and grows, so as never to lock far more rows than it gets.
    window: int = MAX_BATCH // 10
    #: The queue has limits of its own, so it is claimed from only when a place is free.
    limited: bool = False
    #: Outcomes of jobs with concurrency keys were stored since the last claim.
    freed_keys: bool = False
    #: A limit of the queue or of a tenant held jobs back, and the end of a run may make room.
    held_back: bool = False
    #: Its next job is at risk: on its last attempt, or lost before. If the whole worker died, nobody
    #: would know whether that job had started, so it must not wait in a prefetch.
    at_risk: bool = False

    @property
    def batch(self) -> int:
        return (self.route.handler and self.route.handler.batch) or 1

    @property
    def is_quick(self) -> bool:
        return (self.route.runtime.seconds or 0) <= QUICK

    def prefetch(self, places: int) -> int:
        """How many runs may wait for some places."""
        return self._starting_within(PREFETCH, places)

    def soon(self, places: int) -> int:
        """How many of those would start sooner than another claim could be made."""
        return self._starting_within(SOON, places)

    def _starting_within(self, within: float, places: int) -> int:
        seconds = self.route.runtime.expected
        if seconds is None or seconds > within or self.at_risk:
            return 0
        return min(int(places * within / max(seconds, 1e-6)), self.window // self.batch)

    def position(self, now: float) -> tuple[int | None, Row | None]:
        """The priority and the row to claim from. With neither, the claim looks at everything."""
        if self.after and now < self.rescan_at:
            return self.after[AT["priority"]], self.after
        return 0 if self.just_notified else None, None

    def update(self, request: Request, found: Claim, started: float, now: float) -> bool:
        """Take note of a claim, and return whether the route may have more."""
        rows, full = found.rows, len(found.rows) == request.count
        self.limited, self.just_notified, self.freed_keys = found.limited, False, False
        self.held_back = found.limited or found.blocker == Blocker.LIMITED
        self.at_risk = found.blocker == Blocker.NO_ROOM
        if request.priority is None:
            # Behind an old transaction the walk from the head grows long: keep it a small part of the time.
            self.rescan_at = now + max(RESCAN, 10 * (now - started) if full else 0)
        cut_short = rows and found.blocker in (Blocker.LIMITED, Blocker.NO_ROOM)
        self.after = rows[-1] if (full or cut_short) and not found.in_turns else None
        if rows:
            self.batch_until = 0 if full else now + min((len(rows) - 1) * BATCHING_DELAY, notify.QUIET)
            size = len(rows[0][AT["body"]]) + len(rows[-1][AT["body"]])
            self.window = min(
                max(4 * len(rows), self.window // 2), MAX_BATCH, 2 * PREFETCH_CHARACTERS // size
            )
        if found.blocker in (Blocker.LIMITED, Blocker.BUSY):
            self.not_before = now + min(found.wait or (0 if rows else 0.05), POLL)
        elif found.blocker == Blocker.HELD:
            return False
        elif not (full or request.after or found.blocker):
            watched = started < self.watch_until or request.priority is not None
            self.not_before = min(self.watch_until, now + notify.QUIET) if watched else math.inf
        return self.not_before != math.inf
