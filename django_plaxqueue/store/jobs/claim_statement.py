"""The statement of a claim: it checks the queue, locks the rows, hides them and audits it."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, TypeAlias

from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from django_plaxqueue.store.db.database import compiled, execute, models, table
from django_plaxqueue.store.jobs import admission, expiry, limits, parking, turns, waking
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from django_plaxqueue.store.jobs.claimed import AT, SELECTED, Row
from django_plaxqueue.store.jobs.settle import EXPIRED_LEASES
from django_plaxqueue.store.jobs.transition import DONE, LEASED, READY, Sample, Transition
from django_plaxqueue.store.statements import (
    HELD,
    HERE,
    NOW,
    STATE,
    TRY_SHARE_LOCK,
    Address,
    from_now,
    require_open,
)
from django_plaxqueue.values.scalars import MAX_BATCH, MAX_INT

#: Where the jobs come from:
#: - "queue": those with no tenant, in order.
#: - "ahead": the same, but only from the priority `least` up, and before `until_time` and `until_id`.
#: - "lines": at the request's priority, so many `counts` from each of some `tenants`, one from each in turn.
Source: TypeAlias = Literal["queue", "ahead", "lines"]

#: A job that must start at once: if its worker dies it is charged an attempt, whether or not it had started.
_AT_RISK = "(lost > 0 OR attempts >= max_attempts - 1) IS TRUE"

_LENGTH = "CASE WHEN is_task AND lease IS NOT NULL THEN lease ELSE %(lease)s::float8 END"
#: As a subquery, it is drawn once for the whole claim.
_TOKEN = "(SELECT encode(uuid_send(gen_random_uuid()), 'base64'))"
_LEASE = f"status = 'leased', token = {_TOKEN}, lease = {_LENGTH}, lease_until = {from_now(_LENGTH)}"
_TAKE = f"status = 'done', completed_at = {NOW}"

#: What stops a claim before it picks any job, in the order in which it is checked.
CHECKS = {
    "expired leases": f"(SELECT true {EXPIRED_LEASES} LIMIT 1)",
    "expired jobs": f"(SELECT true {expiry.EXPIRED_JOBS} LIMIT 1)",
    "waits": f"(SELECT true {waking.DUE_NOTES} LIMIT 1)",
    "held": HELD,
    "keys": f"(SELECT true {admission.DUE_NOTES} LIMIT 1)",
    "limited": "%(limited)s OR jsonb_strip_nulls(limits) <> '{}'",
    "tenants": f"(SELECT true {turns.DUE} LIMIT 1)",
}
_NOT_BLOCKED = "(SELECT blocker IS NULL FROM gate)"
_AHEAD = """priority * -1 <= -%(least)s::int
    AND (run_at, id) < (to_timestamp(%(until_time)s::float8), %(until_id)s::bigint)"""


def run(
    address: Address, request: Request, count: int, skip: Iterable[str], source: Source = "queue", **more: Any
) -> tuple[list[Row], str | None]:
    """Return the claimed rows, and the check or the Blocker that held others back."""
    after = request.after
    params = address.params(
        count=count,
        lease=request.lease,
        tasks=request.tasks,
        worker=request.worker,
        at_risk=request.free if request.at_risk is None else request.at_risk,
        limited=any(limits.effective(address.queue, None).values()),
        rank=None if request.priority is None else -request.priority,
        after_time=after and after[AT["run_at"]],
        after_id=after and after[AT["id"]],
        **more,
    )
    sql = _statement(address.using, request.lease is None, frozenset(skip), source)
    rows = execute(address.using, sql, params)
    blocker = rows[0][-1]
    require_open(blocker, address.primitive)
    return [] if rows[0][0] is None else rows, blocker


def _claimable(using: str, condition: str = "true") -> str:
    """The SQL of the manager's claimable(), with the statement's parameters for its arguments."""
    ranks = f"CASE WHEN :rank::int IS NULL THEN {models.job.EVERY_RANK} ELSE ARRAY[:rank::int] END"
    jobs = table(models.Job, using).claimable(  # type: ignore[attr-defined]
        RawSQL(":queue::text", ()),
        primitive_id=RawSQL(":primitive::uuid", ()),
        tasks=RawSQL(":tasks::bool", ()),
        ranks=ranks,
    )
    rest = f"""
        (run_at, id) > (coalesce(:after_time::timestamptz, '-infinity'), coalesce(:after_id::bigint, 0))
        AND {_NOT_BLOCKED} AND :condition"""
    jobs = jobs.filter(RawSQL(rest, (), BooleanField()))
    sql = compiled(jobs.values("attempts", "max_attempts", "lost", row_id=RawSQL("ctid", ())))
    # Django would take %(name)s for a placeholder of its own.
    for name in ("rank", "primitive", "queue", "tasks", "after_time", "after_id"):
        sql = sql.replace(f":{name}::", f"%({name})s::")
    return sql.replace(":condition", condition)


def _from_lines(using: str) -> str:
    # The jobs with no tenant are one more line, which lies in the claim index.
    untenanted = _claimable(using, f"line.tenant = '{turns.NO_TENANT}'")
    in_line = f"""
        SELECT attempts, max_attempts, lost, ctid AS row_id
        FROM plaxqueue_job WHERE {turns.IN_LINE} AND run_at <= {NOW} AND {expiry.IN_TIME} AND {_NOT_BLOCKED}
        ORDER BY run_at, id FOR UPDATE SKIP LOCKED"""
    both = " UNION ALL ".join(
        f"(SELECT * FROM ({jobs} LIMIT line.count) AS jobs LIMIT {MAX_BATCH})"
        for jobs in (in_line, untenanted)
    )
    return f"""
        SELECT due.* FROM unnest((SELECT %(tenants)s::text[]), (SELECT %(counts)s::int[]))
            WITH ORDINALITY AS line (tenant, count, position),
            LATERAL (SELECT *, row_number() OVER () AS round FROM ({both}) AS jobs) AS due
        ORDER BY round, line.position"""


def _due(using: str, source: Source) -> str:
    """A query that locks the jobs to claim.

    A limit that the planner cannot see makes it prefer the index to a sort, whatever its statistics say.
    The outer one keeps the estimated cost below the threshold for JIT.
    """
    if source == "lines":
        return _from_lines(using)
    jobs = _claimable(using, _AHEAD if source == "ahead" else "true")
    return f"SELECT * FROM ({jobs} LIMIT (SELECT %(count)s::int)) AS due LIMIT {MAX_BATCH}"


@cache
def _statement(using: str, take: bool, skip: frozenset[str], source: Source) -> str:
    """The claim queryset inside the UPDATE. It is cached, as compiling it costs more than running it."""
    checks = " ".join(f"WHEN {test} THEN '{name}'" for name, test in CHECKS.items() if name not in skip)
    before = f"""
        gate AS MATERIALIZED (
            SELECT CASE
                WHEN state <> 'open' THEN state
                WHEN NOT {TRY_SHARE_LOCK} THEN '{Blocker.BUSY}'
                {checks}
            END AS blocker
            FROM (SELECT {STATE} AS state OFFSET 0) AS given
            LEFT JOIN plaxqueue_queue_state ON {HERE}
        ),
        picked AS MATERIALIZED (
            SELECT array_agg(row_id) AS row_ids, array_agg({_AT_RISK}) AS at_risk
            FROM ({_due(using, source)}) AS due
        ),
        -- The batch ends before a job at risk that would have to wait in a prefetch.
        cut AS MATERIALIZED (
            SELECT row_ids, least(
                array_position(at_risk, true, %(at_risk)s::int + 1) - 1,
                cardinality(row_ids)
            ) AS size FROM picked
        )"""
    # The rows are locked, so they cannot move, and their ctid spares a look-up by id.
    change = f"""
        UPDATE plaxqueue_job AS job SET {_TAKE if take else _LEASE},
            {f"{parking.UNPARK}," if source == "lines" else ""}
            attempts = least(attempts, {MAX_INT - 1}) + 1, progress = NULL,
            worker = %(worker)s::text, started_at = {NOW}, updated_at = {NOW}
        WHERE ctid = ANY((SELECT row_ids[:size] FROM cut)::tid[])"""
    return Transition(
        change,
        READY,
        DONE if take else LEASED,
        "take" if take else "receive",
        Sample("'done'", wait="date_part('epoch', started_at - run_at)") if take else None,
        returning=SELECTED,
        before=(before,),
    ).select(f"""
        SELECT changed.*, coalesce(blocker, (
            SELECT '{Blocker.NO_ROOM}' FROM cut WHERE size < cardinality(row_ids)
        ))
        FROM gate LEFT JOIN changed ON true ORDER BY priority DESC, run_at, id""")
