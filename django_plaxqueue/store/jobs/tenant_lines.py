"""The lines that one claim may serve at one priority, and how it shares its batch among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from django_plaxqueue.store.jobs import limits, turns
from django_plaxqueue.store.jobs.allowance import Allowance
from django_plaxqueue.store.jobs.claim_request import Blocker, Claim, Request
from django_plaxqueue.store.jobs.tenant_usage import Usage
from django_plaxqueue.store.jobs.turns import LONGEST_SLEEP, NO_TENANT, Turn
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.scalars import MAX_BATCH

SMALLEST_PAGE = 4
#: A line whose rate has room again within this many seconds keeps its turn, and the consumer is told
#: how long to wait. No poll would come in time.
SHORT_WAIT = 1.0
#: How long to wait for the claimer that has the limits locked, while other tenants could be served.
BRIEF_LOCK_WAIT = 0.02


@dataclass(slots=True)
class Line:
    turn: Turn
    #: None for a tenant with no limits.
    allowance: Allowance | None = None
    #: How many jobs the claim has had from it, and how many of those must wait for a place.
    taken: int = 0
    prefetched: int = 0
    #: It has no more for this claim.
    closed: bool = False


class Lines:
    """Reads due turns a page at a time, and keeps those whose lines can be served."""

    def __init__(
        self, address: Address, request: Request, due: turns.Priority, usage: Usage, found: Claim
    ) -> None:
        """What holds a line back is reported in `found`."""
        self._address, self._request, self._due, self._found = address, request, due, found
        self.round, self._usage = turns.Round(address, request.tasks, due.priority), usage
        #: In the order of their turns.
        self.waiting: list[Line] = []
        #: The lines that have nothing to give now, and when to look at them again, if ever.
        self.moves: list[tuple[Turn, float | None]] = []
        self.now, self.more = 0.0, True
        self.seen: set[str] = set()
        self._last: Turn | None = None
        self._locked = False

    def use_notes(self) -> None:
        for _ in range(self._request.admit_rounds):
            more, wait = self.round.use_notes()
            self._found.next_turn = min(self._found.next_turn, wait or math.inf)
            if not more:
                return
        self._found.blocker = Blocker.ADMITTING

    def read(self, wanted: int) -> None:
        """Have this many lines waiting, or all that there are."""
        while self.more and len(self.waiting) < wanted:
            size = min(max(wanted - len(self.waiting), len(self.seen), SMALLEST_PAGE), MAX_BATCH)
            page = self.round.page(self._last, size)
            self.more = len(page) == size
            if page:
                self._last, self.now = page[-1], page[-1].now
                self._add([turn for turn in page if self._has_work(turn)])
            if self.more and len(self.moves) >= MAX_BATCH * self._request.admit_rounds:
                self.more, self._found.blocker = False, Blocker.ADMITTING

    def _has_work(self, turn: Turn) -> bool:
        if turn.superseded or turn.tenant in self.seen:
            return False
        self.seen.add(turn.tenant)
        if turn.tenant == NO_TENANT:
            return True
        if turn.head_at is None:
            self.moves.append((turn, None))
        elif turn.head_at > turn.now:
            self._put_off(turn, turn.head_at - turn.now)
        elif turn.held_until:
            self._put_off(turn, min(turn.held_until - turn.now, LONGEST_SLEEP))
        else:
            return True
        return False

    def _add(self, page: list[Turn]) -> None:
        queue, each = self._address.queue, self._due.limits_of_each
        usual = limits.effective_for_tenant(queue, each, None)
        usually_limited = any(usual.values())
        in_force = {
            turn.tenant: usual | turn.limits if turn.limits else usual
            for turn in page
            if turn.tenant != NO_TENANT
            and (any((usual | turn.limits).values()) if turn.limits else usually_limited)
        }
        if in_force and not self._locked:
            has_others = self.waiting or len(in_force) < len(page) or self._found.blocker == Blocker.BUSY
            lock_wait = min(self._request.lock_wait, BRIEF_LOCK_WAIT if has_others else math.inf)
            self._locked = limits.lock(self._address, lock_wait)
        if in_force and not self._locked:
            self._found.blocker, self.more = Blocker.BUSY, self.more and not usually_limited
            page, in_force = [turn for turn in page if turn.tenant not in in_force], {}
        allowances = self._usage.allowances(in_force, self.now)
        for turn in page:
            allowance = allowances.get(turn.tenant)
            if allowance is None or allowance.count > 0:
                self.waiting.append(Line(turn, allowance))
            elif allowance.wait and allowance.wait > 2 * SHORT_WAIT:
                self._put_off(turn, min(allowance.wait - SHORT_WAIT, LONGEST_SLEEP))
            else:
                self._limited(allowance.wait)

    def _put_off(self, turn: Turn, seconds: float) -> None:
        self.moves.append((turn, turn.now + seconds))
        self._found.next_turn = min(self._found.next_turn, seconds)

    def _limited(self, wait: float | None) -> None:
        """A wait of None is unknown, and so may be the shortest."""
        found = self._found
        if found.blocker is None:
            found.blocker, found.wait = Blocker.LIMITED, wait
        else:
            found.wait = wait and found.wait and min(wait, found.wait)

    def deal(self, lines: Sequence[Line], wanted: int, claimed: int) -> tuple[list[int], bool]:
        """Give the lines a job each, over and over. The claim has `claimed` jobs already.

        Return how many each gets, and whether it stopped at a line that must wait for a free place.
        """
        counts, dealt, prefetches = [0] * len(lines), 0, self._request.start_within is not None
        free, soon = self._request.free - claimed, self._request.free + self._request.soon - claimed
        open_lines: Sequence[int] = range(len(lines))
        while open_lines and dealt < wanted:
            if len(open_lines) == 1 and lines[open_lines[0]].allowance is None:
                counts[open_lines[0]] += wanted - dealt
                break
            served = []
            for n in open_lines:
                if dealt == wanted:
                    break
                if allowance := lines[n].allowance:
                    had = lines[n].taken + counts[n]
                    waits, waits_long = dealt >= free, prefetches and dealt >= soon
                    if had >= allowance.count or (waits_long and had >= allowance.flight_prefetch):
                        lines[n].closed = True
                        self._limited(None)
                        continue
                    # Passing it over would starve it for as long as other tenants keep the prefetch full.
                    if waits and not (prefetches and had < allowance.rate_prefetch):
                        return counts, True
                counts[n] += 1
                dealt += 1
                served.append(n)
            open_lines = served
        return counts, False
