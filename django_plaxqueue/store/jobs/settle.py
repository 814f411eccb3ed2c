"""Ending a lease. Every statement is fenced by the claim's token."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import parking
from django_plaxqueue.store.jobs.deaths import announce
from django_plaxqueue.store.jobs.revoked import free_keys
from django_plaxqueue.store.jobs.transition import (
    ABSENT,
    DEAD,
    DONE,
    LEASED,
    READY,
    UNLEASE,
    Sample,
    Transition,
    assignments,
    columns,
)
from django_plaxqueue.store.statements import (
    HERE,
    NOW,
    SHARE_LOCK,
    TRY_SHARE_LOCK,
    Address,
    array,
    from_now,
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
    #: Set as it is stored, where it may have made a workflow or its children due.
    in_workflow: bool = False


#: The fields of an Outcome that an action may read, beside its id, token and seconds.
FIELDS = {"result": "json", "delay": "float8", "error": "text", "error_type": "text"}
#: A delay that leaves `run_at` as it is, so the job keeps its position in the queue.
KEEP_RUN_AT = -1.0


@dataclass(frozen=True, slots=True)
class _Rule:
    """What an action does to a leased job."""

    becomes: Set[str]
    #: None removes the job.
    assignments: str | None
    reads: tuple[str, ...] = ()
    sample: Sample | None = None


def _keep_error(more: str = "") -> str:
    return f"""last_error = given.error, error_type = given.error_type,
        errors = CASE WHEN jsonb_array_length(job.errors) >= {ERRORS_KEPT} THEN job.errors - 0
            ELSE coalesce(job.errors, '[]') END
            || jsonb_build_object('attempt', job.attempts, 'started_at', job.started_at, 'at', {NOW},
                'worker', job.worker, 'type', given.error_type, 'error', given.error{more})"""


_ERROR = ("error", "error_type")
_SPENT = "job.attempts >= job.max_attempts"
_READY_OR_DEAD = f"""status = CASE WHEN {_SPENT} THEN 'dead' ELSE 'ready' END,
    completed_at = CASE WHEN {_SPENT} THEN {NOW} END,
    {assignments(parking.on_return(f"CASE WHEN ({_SPENT}) IS NOT TRUE THEN job.tenant END"))}"""
_BACKOFF = "least(2 ^ least(job.attempts, 12), 3600)"
_UNCHARGED = f"status = 'ready', attempts = job.attempts - 1, {assignments(parking.on_return())}"
_SUCCESS = Sample("'done'", "wait", "run")

_RULES: dict[Action, _Rule] = {
    "ack": _Rule(
        DONE, f"status = 'done', completed_at = {NOW}, result = given.result", ("result",), _SUCCESS
    ),
    "delete": _Rule(ABSENT, None, (), _SUCCESS),
    "archive": _Rule(ABSENT, None, ("result",), _SUCCESS),
    "retry": _Rule(
        READY | DEAD,
        f"""{_READY_OR_DEAD}, {_keep_error()},
            run_at = CASE WHEN {_SPENT} OR given.delay < 0 THEN job.run_at
                ELSE {from_now(f"coalesce(given.delay, {_BACKOFF})")} END""",
        ("delay", *_ERROR),
        Sample("CASE status WHEN 'dead' THEN 'dead' ELSE 'retry' END", "wait", "run", "error_type"),
    ),
    "dead_letter": _Rule(
        DEAD,
        f"status = 'dead', completed_at = {NOW}, {_keep_error()}",
        _ERROR,
        Sample("'dead'", "wait", "run", "error_type"),
    ),
    "snooze": _Rule(
        READY,
        f"""{_UNCHARGED}, run_at = {from_now("given.delay")},
            last_error = coalesce(given.error, job.last_error),
            error_type = coalesce(given.error_type, job.error_type)""",
        ("delay", *_ERROR),
        Sample(f"CASE error_type WHEN '{UNKNOWN_TASK}' THEN 'unknown' END"),
    ),
    # The job never started.
    "release": _Rule(READY, _UNCHARGED),
    # Its lease expired, or its process died.
    "lose": _Rule(
        READY | DEAD,
        f"""{_READY_OR_DEAD}, {_keep_error()}, lost = least(job.lost, 1000) + 1,
            lapsed = (job.token || job.lapsed)[:{TOKENS_KEPT}]""",
        _ERROR,
        Sample("CASE status WHEN 'dead' THEN 'dead' ELSE 'lost' END", "wait", "NULL", "error_type"),
    ),
    # It failed through no fault of its own.
    "interrupt": _Rule(
        READY,
        f"""{_UNCHARGED}, {_keep_error(", 'charged', false")},
            run_at = CASE WHEN given.delay >= 0 THEN {from_now("given.delay")} ELSE job.run_at END""",
        ("delay", *_ERROR),
        Sample(
            f"CASE error_type WHEN '{WORKER_DIED}' THEN 'lost' ELSE 'retry' END", "wait", "NULL", "error_type"
        ),
    ),
}
_ARCHIVED = (
    "primitive_id",
    "queue",
    "body",
    "meta",
    "task",
    "tenant",
    "copied_from",
    "priority",
    "attempts",
    "max_attempts",
    "created_at",
)
_ARCHIVE = f"""archived AS (
    INSERT INTO plaxqueue_archived_job (job_id, result, {", ".join(_ARCHIVED)})
    SELECT id, result, {", ".join(_ARCHIVED)} FROM changed)"""

# IS TRUE keeps these tests out of the planner's sight, so that it looks rows up by id alone,
# whatever its statistics say.
_OWNED = f"job.id = given.id AND ({matches_in_sql('job.token')} AND {HERE}{{}}) IS TRUE"
FENCE = _OWNED.format(f" AND job.lease_until > {NOW}")


def _statement(action: Action, given: str, where: str) -> str:
    """Apply an action to `given`. It returns all ids, dead ids, and whether any has a key or a parent."""
    rule = _RULES[action]
    if rule.assignments:
        change = f"UPDATE plaxqueue_job AS job SET {UNLEASE}, {rule.assignments} FROM given"
    else:
        change = "DELETE FROM plaxqueue_job AS job USING given"
    # These two set the next due time. A subquery still sees the row as it was before.
    due = "(SELECT run_at FROM plaxqueue_job WHERE id = job.id)"
    due = due if action in ("retry", "interrupt") else "job.run_at"
    returning = columns("status", "error_type", "concurrency_key", "gather_id") | {
        "wait": f"date_part('epoch', job.started_at - {due})",
        "run": f"coalesce(given.seconds, date_part('epoch', {NOW} - job.started_at))",
    }
    if action == "archive":
        returning |= columns(*_ARCHIVED) | {"result": "given.result"}
    return Transition(
        f"{change} WHERE {where}",
        LEASED,
        rule.becomes,
        action,
        rule.sample,
        returning,
        before=(f"given AS ({given})",),
        after=(_ARCHIVE,) if action == "archive" else (),
    ).select("""
        SELECT array_agg(id), array_agg(id) FILTER (WHERE status = 'dead'),
            count(concurrency_key) > 0, count(gather_id) > 0
        FROM changed""")


@cache
def _settle_statement(action: Action, patient: bool, skip_locked: bool) -> str:
    types = {"id": "bigint", "token": "text", "seconds": "float8"} | {
        n: FIELDS[n] for n in _RULES[action].reads
    }
    # The subqueries hide the arrays' length, so that a long one does not invite a table scan.
    lines = {"result": r"string_to_array(%(result)s::text, E'\n', '')"}
    arrays = ", ".join(f"(SELECT {lines.get(name, f'%({name})s')}::{type}[])" for name, type in types.items())
    given = f"SELECT * FROM unnest({arrays}) AS given ({', '.join(types)})"
    # A job that never started is given back free of charge even after its lease, if nobody has reclaimed it.
    fence = _OWNED.format("") if action == "release" else FENCE
    # A failed run that lost its connection may have left the row locked, until the server notices.
    if skip_locked or (not patient and action in ("retry", "dead_letter", "release", "interrupt")):
        fence += """ AND (job.id IN (
            SELECT id FROM plaxqueue_job WHERE id = ANY(ARRAY(SELECT id FROM given)) FOR UPDATE SKIP LOCKED
        )) IS TRUE"""
    return _statement(action, given, f"{fence} AND {SHARE_LOCK if patient else TRY_SHARE_LOCK}")


def settle(
    address: Address,
    action: Action,
    outcomes: Sequence[Outcome],
    *,
    patient: bool = True,
    skip_locked: bool = False,
) -> set[int]:
    """Apply one action to jobs whose leases are live, and return the ids that it changed.

    Without `patient` it waits neither for a restore nor, for a failure, for a locked row, and leaves
    those jobs unchanged.
    With `skip_locked` it waits for no job's row, whatever the action, which takes a second look-up.
    An outcome that is refused still shows that its run has ended, and so ends a revoked lease.
    """
    if not outcomes:
        return set()
    params = address.params(
        id=array([outcome.id for outcome in outcomes]),
        token=array([outcome.token for outcome in outcomes]),
        seconds=array(["NULL" if each.seconds is None else f"{each.seconds:.6f}" for each in outcomes]),
    )
    for name in _RULES[action].reads:
        values = [getattr(outcome, name) for outcome in outcomes]
        # unnest() pads a short array with NULLs.
        params[name] = None if values.count(None) == len(values) else values
    if results := params.get("result"):
        # Compact JSON holds no line break, and one text is far cheaper to send than an array.
        params["result"] = "\n".join(result or "" for result in results)
    [(changed, dead, keyed, children)] = execute(
        address.using, _settle_statement(action, patient, skip_locked), params
    )
    if dead:
        exceptions = {outcome.id: outcome.exception for outcome in outcomes}
        announce(address, {id: exceptions[id] for id in dead})
    for outcome in outcomes if children else ():
        outcome.in_workflow = True
    if keyed or children or (changed and "ready" in _RULES[action].becomes):
        notify.wake(address)
    settled = set(changed or ())
    if len(settled) < len(outcomes):
        free_keys(address.using, [(each.id, each.token) for each in outcomes if each.id not in settled])
    return settled


EXPIRED_LEASES = (
    f"FROM plaxqueue_job WHERE {HERE} AND status = 'leased' AND lease_until <= {NOW} ORDER BY lease_until"
)

RECLAIM = _statement(
    "lose",
    f"""SELECT id, NULL::float8 AS seconds, '{LEASE_EXPIRED}' AS error, '{LEASE_EXPIRED}' AS error_type
        FROM unnest(ARRAY(SELECT id {EXPIRED_LEASES} LIMIT {MAX_BATCH} FOR UPDATE SKIP LOCKED)) AS id""",
    f"job.id = given.id AND {TRY_SHARE_LOCK}",
)


def reclaim(address: Address) -> bool:
    """End one batch of the queue's expired leases. Return whether more may be left."""
    [(changed, dead, *_)] = execute(address.using, RECLAIM, address.params())
    announce(address, dict.fromkeys(dead or ()))
    return len(changed or ()) == MAX_BATCH
