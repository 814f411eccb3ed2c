"""Claiming jobs: one statement locks the rows, hides them and audits it."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, partial

from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from django_plaxqueue import conf
from django_plaxqueue.signals import claim_attempted
from django_plaxqueue.store.callbacks import run_site_code
from django_plaxqueue.store.db.database import compiled, execute, in_transaction, models, table, transaction
from django_plaxqueue.store.jobs import admission, limits, waking
from django_plaxqueue.store.jobs.claimed import AT as AT
from django_plaxqueue.store.jobs.claimed import SELECTED
from django_plaxqueue.store.jobs.claimed import Row as Row
from django_plaxqueue.store.jobs.claimed import held_by as held_by
from django_plaxqueue.store.jobs.settle import EXPIRED, reclaim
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

#: A job that must start at once: if its worker dies it is charged an attempt, whether or not it had started.
_AT_RISK = "(lost > 0 OR attempts >= max_attempts - 1) IS TRUE"

_LENGTH = "CASE WHEN is_task AND lease IS NOT NULL THEN lease ELSE %(lease)s::float8 END"
#: As a subquery, it is drawn once for the whole claim.
_TOKEN = "(SELECT encode(uuid_send(gen_random_uuid()), 'base64'))"
_LEASE = f"status = 'leased', token = {_TOKEN}, lease = {_LENGTH}, lease_until = {from_now(_LENGTH)}"
_TAKE = f"status = 'done', completed_at = {NOW}"

#: What stops a claim before it picks any job, in the order in which it is checked.
_CHECKS = {
    "expired": f"(SELECT true {EXPIRED} LIMIT 1)",
    "waits": f"(SELECT true {waking.DUE_NOTES} LIMIT 1)",
    "held": HELD,
    "keys": f"(SELECT true {admission.DUE_NOTES} LIMIT 1)",
    "limited": "%(limited)s OR jsonb_strip_nulls(limits) <> '{}'",
}


class Blocker(StrEnum):
    """Why a claim left due jobs behind."""

    HELD = "held"
    #: The primitive is being restored, or another claimer has the turn on a limited queue.
    BUSY = "busy"
    LIMITED = "limited"
    #: The next job must start at once, and the request has no room for one.
    NO_ROOM = "no room"
    #: Expired leases or notes are left. Ask again.
    ADMITTING = "admitting"


@dataclass(slots=True)
class Request:
    count: int
    #: In seconds. With None the jobs are marked done at once.
    lease: float | None
    tasks: bool = False
    worker: str | None = None
    #: How many of the jobs can start at once. A limited queue gives no more.
    free: int = MAX_BATCH
    #: How many of the first jobs may be on their last attempt or lost before. By default, `free`.
    at_risk: int | None = None
    #: Look at this priority alone, and leave expired leases and keys for later.
    priority: int | None = None
    #: The row of that priority to go on from, which spares the walk over dead index entries.
    after: Row | None = None
    #: How long to wait for other claimers of a limited queue.
    patience: float = 1.0
    #: How many batches of expired leases, and how many of notes, to deal with first.
    admit_rounds: int = admission.ROUNDS


@dataclass(slots=True)
class Claim:
    rows: list[Row] = field(default_factory=list)
    blocker: Blocker | None = None
    #: Seconds until it is worth trying again, where that is known.
    wait: float | None = None
    limited: bool = False


def claim(address: Address, request: Request) -> Claim:
    """Claim due jobs in order, after reclaiming expired leases and admitting keyed jobs."""
    skip = [] if request.priority is None else ["expired", "waits", "keys"]
    more = False
    rows, reason = _claim(address, request, request.count, skip)
    while reason in ("expired", "waits", "keys"):
        skip.append(reason)
        if reason == "expired":
            more |= all(reclaim(address) for _ in range(request.admit_rounds))
        elif reason == "waits":
            more |= all(waking.wake(address) for _ in range(request.admit_rounds))
        else:
            enough = request.count if in_transaction(address.using) else None
            more |= admission.admit(address, enough, request.admit_rounds)
        rows, reason = _claim(address, request, request.count, skip)
    found = _claim_within_limits(address, request) if reason == Blocker.LIMITED else _result(rows, reason)
    if more and not found.blocker:
        found.blocker = Blocker.ADMITTING
    if claim_attempted.has_listeners(models.Job):
        run_site_code(partial(claim_attempted.send, models.Job, queue=address.queue, count=len(found.rows)))
    return found


def _result(rows: list[Row], reason: str | None) -> Claim:
    return Claim(rows, Blocker(reason) if reason else None)


def _claim_within_limits(address: Address, request: Request) -> Claim:
    with transaction(address.using):
        if not limits.take_turn(address, request.patience):
            return Claim(blocker=Blocker.BUSY)
        allowance = limits.Allowance(address, min(request.count, request.free))
        if allowance.count <= 0:
            blocker = Blocker.LIMITED if request.free else Blocker.NO_ROOM
            return Claim(blocker=blocker, wait=allowance.wait, limited=True)
        found = _result(*_claim(address, request, allowance.count, ["expired", "waits", "keys", "limited"]))
        if found.rows:
            allowance.spend(len(found.rows), found.rows[0][AT["started_at"]])
        if len(found.rows) == allowance.count < request.count:
            found.blocker = Blocker.LIMITED
        found.limited = True
        return found


def _claim(address: Address, request: Request, count: int, skip: list[str]) -> tuple[list[Row], str | None]:
    after = request.after
    params = address.params(
        count=count,
        lease=request.lease,
        tasks=request.tasks,
        worker=request.worker,
        at_risk=request.free if request.at_risk is None else request.at_risk,
        limited=any(conf.settings().queues.get(address.queue, {}).values()),
        rank=None if request.priority is None else -request.priority,
        after_time=after and after[AT["run_at"]],
        after_id=after and after[AT["id"]],
    )
    rows = execute(address.using, _statement(address.using, request.lease is None, frozenset(skip)), params)
    blocker = rows[0][-1]
    require_open(blocker, address.primitive)
    return [] if rows[0][0] is None else rows, blocker


def _claimable(using: str) -> str:
    """The SQL of the manager's claimable(), with the statement's parameters for its arguments."""
    ranks = f"CASE WHEN :rank::int IS NULL THEN {models.job.EVERY_RANK} ELSE ARRAY[:rank::int] END"
    jobs = table(models.Job, using).claimable(  # type: ignore[attr-defined]
        RawSQL(":queue::text", ()),
        primitive_id=RawSQL(":primitive::uuid", ()),
        tasks=RawSQL(":tasks::bool", ()),
        ranks=ranks,
    )
    rest = """(run_at, id) > (coalesce(:after_time::timestamptz, '-infinity'), coalesce(:after_id::bigint, 0))
        AND (SELECT blocker IS NULL FROM gate)"""
    jobs = jobs.filter(RawSQL(rest, (), BooleanField()))
    sql = compiled(jobs.values("attempts", "max_attempts", "lost", place=RawSQL("ctid", ())))
    # Django would take %(name)s for a placeholder of its own.
    for name in ("rank", "primitive", "queue", "tasks", "after_time", "after_id"):
        sql = sql.replace(f":{name}::", f"%({name})s::")
    return sql


@cache
def _statement(using: str, take: bool, skip: frozenset[str]) -> str:
    """The claim queryset inside the UPDATE. It is cached, as compiling it costs more than running it."""
    checks = " ".join(f"WHEN {test} THEN '{name}'" for name, test in _CHECKS.items() if name not in skip)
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
        -- A limit that the planner cannot see makes it prefer the index to a sort, whatever its
        -- statistics say. The outer one keeps the estimated cost below the threshold for JIT.
        picked AS MATERIALIZED (
            SELECT array_agg(place) AS places, array_agg({_AT_RISK}) AS at_risk
            FROM (
                SELECT * FROM ({_claimable(using)} LIMIT (SELECT %(count)s::int)) AS due LIMIT {MAX_BATCH}
            ) AS due
        ),
        -- The batch ends before a job at risk that would have to wait in a prefetch.
        cut AS MATERIALIZED (
            SELECT places, least(
                array_position(at_risk, true, %(at_risk)s::int + 1) - 1,
                cardinality(places)
            ) AS size FROM picked
        )"""
    # The rows are locked, so they cannot move, and their ctid spares a look-up by id.
    change = f"""
        UPDATE plaxqueue_job AS job SET {_TAKE if take else _LEASE},
            attempts = least(attempts, {MAX_INT - 1}) + 1, progress = NULL,
            worker = %(worker)s::text, started_at = {NOW}, updated_at = {NOW}
        WHERE ctid = ANY((SELECT places[:size] FROM cut)::tid[])"""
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
            SELECT '{Blocker.NO_ROOM}' FROM cut WHERE size < cardinality(places)
        ))
        FROM gate LEFT JOIN changed ON true ORDER BY priority DESC, run_at, id""")
