"""The tenants of a queue that an operator should see: the longest backlogs, and those on hold."""

from dataclasses import dataclass
from typing import Any

from django_plaxqueue.store.jobs import limits, turns
from django_plaxqueue.store.jobs.parking import Reason, parked_for
from django_plaxqueue.store.queries.scopes import JOBS, read_by_index
from django_plaxqueue.store.statements import HELD, HERE, NOW, Address, first_of_each

#: Counting stops at about this many jobs. Among tenants that are still tied, the longest wait then wins.
BUDGET = 100_000

_IN_TENANTS_LINES = f"{HERE} AND {parked_for(Reason.TENANT)}"
_LINE = ("tenant", "is_task", "priority")


def _due_lines(where: str) -> str:
    return f"{first_of_each(JOBS, where, _LINE, 'run_at')} AS line WHERE first <= {NOW}"


_OWN_LINES = _due_lines(f"{_IN_TENANTS_LINES} AND tenant = name")
_COUNT = f"""(SELECT count(*) FROM (
    SELECT FROM (SELECT * FROM {_OWN_LINES}) AS line, LATERAL (
        SELECT FROM {JOBS}
        WHERE {_IN_TENANTS_LINES} AND tenant = g0 AND is_task = g1 AND priority = g2 AND run_at <= {NOW}
        ORDER BY run_at LIMIT %(cap)s::bigint
    ) AS job LIMIT %(cap)s::bigint
) AS capped)"""
_GIVEN = "unnest(%(tenants)s::text[]) AS name"

LONGEST_WAIT_FIRST = f"SELECT g0 FROM {_due_lines(_IN_TENANTS_LINES)} GROUP BY g0 ORDER BY min(first), g0"
COUNTS = f"SELECT name, {_COUNT} FROM {_GIVEN}"
ON_HOLD = f"SELECT tenant FROM plaxqueue_tenant_state WHERE {HERE} AND {HELD} ORDER BY tenant LIMIT %(limit)s"
DETAILS = f"""
    WITH leased AS MATERIALIZED (
        SELECT tenant, count(*) FROM {JOBS} WHERE {HERE} AND status = 'leased' GROUP BY tenant
    )
    SELECT name, {_COUNT} AS ready, coalesce((SELECT count FROM leased WHERE tenant = name), 0),
        (SELECT date_part('epoch', {NOW} - min(first)) FROM {_OWN_LINES}) AS wait, {limits.TENANT_SETTINGS}
    FROM {_GIVEN} {turns.state_of("name")} ORDER BY ready DESC, wait DESC, name"""


@dataclass(frozen=True, slots=True)
class TenantBacklog:
    tenant: str
    #: Due, and waiting for nothing but the tenant's turn or its limits.
    ready: int
    leased: int
    #: In seconds.
    oldest_wait: float | None
    settings: limits.QueueSettings


def backlogs(address: Address, limit: int, cap: int | None) -> list[TenantBacklog]:
    """Up to `limit` tenants with the most due jobs, counted up to `cap`, and as many that are on hold."""

    def read(sql: str, **more: Any) -> list[tuple[Any, ...]]:
        return read_by_index(address.using, sql, address.params(**more))

    # Each pass counts further, but only for the tenants that reached the last one's cap.
    names, depth = [name for (name,) in read(LONGEST_WAIT_FIRST)], 1
    while len(names) > limit and len(names) * depth <= BUDGET:
        depth = max(4 * depth, BUDGET // len(names) // 10)
        counts = sorted(read(COUNTS, tenants=names, cap=depth), key=lambda row: -row[1])
        names = [name for n, (name, count) in enumerate(counts) if n < limit or count == depth]
    shown = {*names[:limit], *(name for (name,) in read(ON_HOLD, limit=limit))}
    rows = read(DETAILS, tenants=list(shown), cap=cap) if shown else []
    return [
        TenantBacklog(name, ready, leased, wait, limits.tenant_settings(address.queue, *settings))
        for name, ready, leased, wait, *settings in rows
    ]
