"""Ending a lease. Every statement is fenced by the claim's token."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs.deaths import announce
from django_plaxqueue.store.jobs.revoked import free_keys
from django_plaxqueue.store.statements import (
    HERE,
    NOW,
    SHARE_LOCK,
    TRY_SHARE_LOCK,
    Address,
    array,
    audit,
    check_keys,
    from_now,
    sample,
)
from django_plaxqueue.values.receipts import matches_in_sql
from django_plaxqueue.values.records import LEASE_EXPIRED, UNKNOWN_TASK, WORKER_DIED
from django_plaxqueue.values.scalars import MAX_BATCH

Action: TypeAlias = Literal[
    "ack", "delete", "archive", "retry", "dead_letter", "snooze", "release", "lose", "interrupt"
]

ERRORS_KEPT = 20
TOKENS_KEPT = 50


@dataclass(slots=True)
class Outcome:
    """How one attempt ended."""

    id: int
    #: The claim's token, or a receipt's proof of it.
    token: str
    #: How long the job ran. Left out, it is the time since the claim.
    seconds: float | None = None
    #: As JSON text.
    result: str | None = None
    #: Left out, a retry backs off by its attempts.
    delay: float | None = None
    error: str | None = None
    error_type: str | None = None
    exception: BaseException | None = None


#: The fields of an Outcome that each action reads, beside its id, token and seconds.
FIELDS = {"result": "json", "delay": "float8", "error": "text", "error_type": "text"}
_ERROR = ("error", "error_type")
READS: dict[Action, tuple[str, ...]] = {
    "ack": ("result",),
    "delete": (),
    "archive": ("result",),
    "retry": ("delay", *_ERROR),
    "dead_letter": _ERROR,
    "snooze": ("delay", *_ERROR),
    "release": (),
    "lose": _ERROR,
    "interrupt": ("delay", *_ERROR),
}

UNLEASE = f"token = NULL, lease_until = NULL, updated_at = {NOW}"
_SPENT = "job.attempts >= job.max_attempts"
_READY_OR_DEAD = f"""status = CASE WHEN {_SPENT} THEN 'dead' ELSE 'ready' END,
    completed_at = CASE WHEN {_SPENT} THEN {NOW} END"""
_BACKOFF = "least(2 ^ least(job.attempts, 12), 3600)"
_UNCHARGED = "status = 'ready', attempts = job.attempts - 1"
_KEEP_ERROR = f"""last_error = given.error, error_type = given.error_type,
    errors = CASE WHEN jsonb_array_length(job.errors) >= {ERRORS_KEPT} THEN job.errors - 0
        ELSE coalesce(job.errors, '[]') END
        || jsonb_build_object('attempt', job.attempts, 'started_at', job.started_at, 'at', {NOW},
            'worker', job.worker, 'type', given.error_type, 'error', given.error)"""

ASSIGNMENTS: dict[Action, str] = {
    "ack": f"status = 'done', completed_at = {NOW}, result = given.result",
    "retry": f"""{_READY_OR_DEAD}, {_KEEP_ERROR},
        run_at = CASE WHEN {_SPENT} OR given.delay < 0 THEN job.run_at
            ELSE {from_now(f"coalesce(given.delay, {_BACKOFF})")} END""",
    "dead_letter": f"status = 'dead', completed_at = {NOW}, {_KEEP_ERROR}",
    "snooze": f"""{_UNCHARGED}, run_at = {from_now("given.delay")},
        last_error = coalesce(given.error, job.last_error),
        error_type = coalesce(given.error_type, job.error_type)""",
    "release": _UNCHARGED,
    "lose": f"""{_READY_OR_DEAD}, {_KEEP_ERROR}, lost = least(job.lost, 1000) + 1,
        lapsed = (job.token || job.lapsed)[:{TOKENS_KEPT}]""",
    "interrupt": f"""{_UNCHARGED}, {_KEEP_ERROR.removesuffix(")")}, 'charged', false),
        run_at = CASE WHEN given.delay >= 0 THEN {from_now("given.delay")} ELSE job.run_at END""",
}
#: As a retry's delay: ready at once, and in the place that the job had.
KEEP_PLACE = -1.0

_FAILED = "CASE status WHEN 'dead' THEN 'dead' ELSE '{}' END"
SAMPLES: dict[Action, str] = {
    "ack": sample("'done'", "wait", "run"),
    "delete": sample("'done'", "wait", "run"),
    "archive": sample("'done'", "wait", "run"),
    "retry": sample(_FAILED.format("retry"), run="run", grouped=True),
    "dead_letter": sample("'dead'", "wait", "run"),
    "snooze": sample(f"CASE error_type WHEN '{UNKNOWN_TASK}' THEN 'unknown' END", grouped=True),
    "lose": sample(_FAILED.format("lost"), grouped=True),
    "interrupt": sample(f"CASE error_type WHEN '{WORKER_DIED}' THEN 'lost' ELSE 'retry' END", grouped=True),
}
_ARCHIVED = "primitive_id, queue, body, meta, task, priority, attempts, max_attempts, created_at"


# IS TRUE keeps these tests out of the planner's sight, so that it looks rows up by id alone,
# whatever its statistics say.
_HELD = f"job.id = given.id AND ({matches_in_sql('job.token')} AND {HERE}{{}}) IS TRUE"
FENCE = _HELD.format(f" AND job.lease_until > {NOW}")


def _statement(action: Action, given: str, where: str) -> str:
    """Apply an action to the jobs in `given`. It returns the ids changed, dead and keyed."""
    if action in ASSIGNMENTS:
        change = f"UPDATE plaxqueue_job AS job SET {UNLEASE}, {ASSIGNMENTS[action]} FROM given"
    else:
        change = "DELETE FROM plaxqueue_job AS job USING given"
    returning = f"""job.id, job.status, job.error_type, job.concurrency_key,
        date_part('epoch', job.started_at - job.run_at) AS wait,
        coalesce(given.seconds, date_part('epoch', {NOW} - job.started_at)) AS run"""
    steps = [audit(f"'{action}'"), check_keys()]
    if action in ("retry", "lose"):
        steps[:1] = [
            audit(f"'{action}'", "changed WHERE status = 'ready'"),
            audit("'dead_letter'", "changed WHERE status = 'dead'"),
        ]
    if action in SAMPLES:
        steps.append(SAMPLES[action])
    if action == "archive":
        returning += f", {_ARCHIVED}, given.result"
        steps.append(f"""
            INSERT INTO plaxqueue_archived_job (job_id, result, {_ARCHIVED})
            SELECT id, result, {_ARCHIVED} FROM changed""")
    else:
        returning += ", job.priority"
    return f"""
        WITH given AS ({given}),
        changed AS ({change} WHERE {where} RETURNING {returning}),
        {", ".join(f"step{n} AS ({step})" for n, step in enumerate(steps))}
        SELECT array_agg(id), array_agg(id) FILTER (WHERE status = 'dead'), count(concurrency_key) > 0
        FROM changed"""


@cache
def _settle_statement(action: Action, patient: bool) -> str:
    types = {"id": "bigint", "token": "text", "seconds": "float8"} | {n: FIELDS[n] for n in READS[action]}
    # The subqueries hide the arrays' length, so that a long one does not invite a table scan.
    arrays = ", ".join(f"(SELECT %({name})s::{type}[])" for name, type in types.items())
    given = f"SELECT * FROM unnest({arrays}) AS given ({', '.join(types)})"
    # A job that never started is given back free of charge even after its lease, if nobody has reclaimed it.
    fence = _HELD.format("") if action == "release" else FENCE
    if not patient and action in ("retry", "dead_letter", "release", "interrupt"):
        # A run that lost its connection may have left the row locked, until the server notices.
        fence += """ AND (job.id IN (
            SELECT id FROM plaxqueue_job WHERE id = ANY(ARRAY(SELECT id FROM given)) FOR UPDATE SKIP LOCKED
        )) IS TRUE"""
    return _statement(action, given, f"{fence} AND {SHARE_LOCK if patient else TRY_SHARE_LOCK}")


def settle(
    address: Address, action: Action, outcomes: Sequence[Outcome], *, patient: bool = True
) -> set[int]:
    """Apply one action to jobs whose leases are live, and return the ids that it changed.

    Unless `patient`, it changes nothing while the primitive is being restored, and fails no locked job.
    """
    if not outcomes:
        return set()
    params = address.params(
        id=array([outcome.id for outcome in outcomes]),
        token=array([outcome.token for outcome in outcomes]),
        seconds=array(["NULL" if each.seconds is None else f"{each.seconds:.6f}" for each in outcomes]),
    )
    for name in READS[action]:
        values = [getattr(outcome, name) for outcome in outcomes]
        # unnest() pads a short array with NULLs.
        params[name] = None if values.count(None) == len(values) else values
    [(changed, dead, keyed)] = execute(address.using, _settle_statement(action, patient), params)
    if dead:
        exceptions = {outcome.id: outcome.exception for outcome in outcomes}
        announce(address, {id: exceptions[id] for id in dead})
    if keyed or (changed and action in ("retry", "snooze", "release", "lose", "interrupt")):
        notify.wake(address)
    settled = set(changed or ())
    if len(settled) < len(outcomes):
        free_keys(address.using, [(each.id, each.token) for each in outcomes if each.id not in settled])
    return settled


EXPIRED = (
    f"FROM plaxqueue_job WHERE {HERE} AND status = 'leased' AND lease_until <= {NOW} ORDER BY lease_until"
)

RECLAIM = _statement(
    "lose",
    f"""SELECT id, NULL::float8 AS seconds, '{LEASE_EXPIRED}' AS error, '{LEASE_EXPIRED}' AS error_type
        FROM unnest(ARRAY(SELECT id {EXPIRED} LIMIT {MAX_BATCH} FOR UPDATE SKIP LOCKED)) AS id""",
    f"job.id = given.id AND {TRY_SHARE_LOCK}",
)


def reclaim(address: Address) -> bool:
    """End one batch of the queue's expired leases. Return whether more may be left."""
    [(changed, dead, _)] = execute(address.using, RECLAIM, address.params())
    announce(address, dict.fromkeys(dead or ()))
    return len(changed or ()) == MAX_BATCH
