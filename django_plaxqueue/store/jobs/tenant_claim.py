"""A claim on a queue where tenants have jobs due. See turns.py for the order."""

import math
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from django_plaxqueue.store.db.database import transaction
from django_plaxqueue.store.jobs import claim_statement, turns
from django_plaxqueue.store.jobs.claim_request import Blocker, Claim, Request
from django_plaxqueue.store.jobs.claim_statement import Source
from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.store.jobs.tenant_lines import Line, Lines
from django_plaxqueue.store.jobs.tenant_usage import Usage
from django_plaxqueue.store.jobs.turns import NO_TENANT, Turn
from django_plaxqueue.store.statements import Address, array
from django_plaxqueue.values.scalars import PRIORITIES

_CHECKED_ALREADY = claim_statement.CHECKS.keys() - {"held"}
_MICROSECOND = 1e-6
_TENANT = AT["tenant"]


def claim_in_turns(address: Address, request: Request, count: int) -> Claim:
    """Claim up to `count` jobs, in the order in which they should start."""
    with transaction(address.using):
        found = _Claimer(address, request, count).run()
    if len(found.rows) == count and found.blocker in (Blocker.LIMITED, Blocker.BUSY):
        found.blocker = found.wait = None  # Other tenants may have more.
    return found


class _Claimer:
    def __init__(self, address: Address, request: Request, count: int) -> None:
        self._address, self._request = address, request
        self._found, self._usage = Claim(in_turns=True), Usage(address)
        #: How many more jobs to claim. It drops to zero when something ends the batch.
        self._wanted = count

    def run(self) -> Claim:
        priorities = turns.survey(self._address, self._request.tasks)
        for due in priorities:
            if due.untenanted is not None and due.priority < due.untenanted:
                self._claim_untenanted(due.priority + 1)
            if self._wanted:
                self._serve(due)
        if not priorities or priorities[0].untenanted is not None:
            self._claim_untenanted(PRIORITIES[0])
        return self._found

    def _serve(self, due: turns.Priority) -> None:
        lines = Lines(self._address, self._request, due, self._usage, self._found)
        if due.has_notes:
            lines.use_notes()
        lines.read(self._wanted)
        heads = [(line.turn.head_at, line.turn.head_id) for line in lines.waiting if line.turn.head_at]
        if heads and due.untenanted is not None and due.untenanted >= due.priority:
            # Jobs with no tenant never wait for ones that came due after them.
            self._claim_untenanted(due.priority, before=min(heads))
        # In the order of their last job, which is that of their next turns.
        served: dict[str, Line] = {}
        while self._wanted:
            lines.read(self._wanted)
            if not (ready := [*lines.waiting, *(line for line in served.values() if not line.closed)]):
                break
            self._share(lines, ready, due.priority, served)
            lines.waiting = [line for line in lines.waiting if not (line.taken or line.closed)]
        self._finish(lines, served)

    def _share(self, lines: Lines, ready: list[Line], priority: int, served: dict[str, Line]) -> None:
        """Share the jobs that are still wanted among some lines, and claim their jobs."""
        free = self._request.free - len(self._found.rows)
        counts, needs_room = lines.deal(ready, self._wanted, len(self._found.rows))
        asked = {line.turn.tenant: (line, count) for line, count in zip(ready, counts, strict=True) if count}
        rows_of: dict[str, list[Row]] = {tenant: [] for tenant in asked}
        if asked:
            numbers = array(count for _, count in asked.values())
            for row in self._claim("lines", priority, tenants=list(asked), counts=numbers):
                rows_of[row[_TENANT] if row[_TENANT] in rows_of else NO_TENANT].append(row)
        each_lines = ([(tenant, row) for row in rows] for tenant, rows in rows_of.items())
        in_order = filter(None, chain.from_iterable(zip_longest(*each_lines)))
        for position, (tenant, row) in enumerate(in_order):
            line = served[tenant] = served.pop(tenant, asked[tenant][0])
            line.taken += 1
            line.prefetched += position >= free
            self._found.rows.append(row)
        for tenant, (line, count) in asked.items() if self._wanted else ():
            if len(rows_of[tenant]) < count:
                # It has no more that are due, or others have them locked.
                line.closed, served[tenant], needs_room = True, line, False
        if needs_room:
            self._stop(Blocker.NO_ROOM)

    def _finish(self, lines: Lines, served: dict[str, Line]) -> None:
        """Charge the lines that were served, and send them to the back."""
        moves: list[tuple[Turn, float | None]] = lines.moves
        # A line keeps a turn even if it is empty now, or its next job would get a newcomer's head start.
        # Jobs with no tenant need one only while there are tenants to take turns with.
        for position, (tenant, line) in enumerate(served.items()):
            keeps = tenant != NO_TENANT or (line.taken and len(lines.seen) > 1)
            moves.append((line.turn, lines.now + (position + 1) * _MICROSECOND if keeps else None))
        if moves:
            lines.round.replace(moves)
        spent = {}
        for tenant, line in served.items():
            if line.allowance and line.taken:
                at = self._found.rows[-1][AT["started_at"]].timestamp()
                line.allowance.spend(line.taken, at, line.prefetched, self._request.start_within)
                self._usage.add(tenant, line.taken)
                spent[tenant] = line.allowance
        if spent:
            self._usage.record(spent)

    def _claim_untenanted(self, least: int, before: tuple[float, int | None] | None = None) -> None:
        """Jobs with no tenant: from a priority up, or those at that priority before a due time and an id."""
        if self._wanted:
            time, id = before or (math.inf, 0)
            only = least if before else None
            self._found.rows += self._claim("ahead", only, least=least, until_time=time, until_id=id)

    def _claim(self, source: Source, priority: int | None, **params: Any) -> list[Row]:
        given = self._request
        at_risk = (given.free if given.at_risk is None else given.at_risk) - len(self._found.rows)
        request = replace(given, priority=priority, after=None, at_risk=max(at_risk, 0))
        rows, reason = claim_statement.run(
            self._address, request, self._wanted, _CHECKED_ALREADY, source, **params
        )
        self._wanted -= len(rows)
        if reason:
            self._stop(Blocker(reason))
        return rows

    def _stop(self, blocker: Blocker) -> None:
        self._wanted, self._found.blocker = 0, blocker
