"""What an operator does to jobs: requeue, discard, purge, cancel and replay."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from django.db import IntegrityError
from django.db.models.expressions import RawSQL

from django_plaxqueue.errors import AlreadyExists
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import compiled, execute, transaction
from django_plaxqueue.store.jobs import new_jobs, parking, revoked
from django_plaxqueue.store.jobs.deaths import announce
from django_plaxqueue.store.jobs.transition import (
    ABSENT,
    DEAD,
    FINISHED,
    READY,
    UNFINISHED,
    UNLEASE,
    Sample,
    Transition,
    assignments,
)
from django_plaxqueue.store.queries import read
from django_plaxqueue.store.statements import (
    HERE,
    NOW,
    PRIMITIVE,
    QUEUE,
    SHARE_LOCK,
    STATE,
    Address,
    from_now,
    require_open,
)
from django_plaxqueue.values.records import CANCELLED

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

OperatorAction = Literal["requeue", "discard", "purge", "cancel"]

#: How often to try a requeue that races a send for a dedupe key.
RACES = 5

_PICKED = "id = ANY(ARRAY(SELECT id FROM picked))"

# Of the jobs that share a dedupe key only the first goes back, and only if no live job has the key.
# The keys are taken in the order in which a batch of sends takes them, or the two could deadlock. An UPDATE
# has no order, so this is an INSERT, which always conflicts: the picked rows are locked.
_REQUEUE = Transition(
    f"""INSERT INTO plaxqueue_job AS job (id, primitive_id, queue, body)
        SELECT id, {PRIMITIVE}, {QUEUE}, 'null' FROM (
            SELECT id, dedupe_key FROM picked WHERE dedupe_key IS NULL
            UNION ALL
            SELECT min(id), dedupe_key FROM picked WHERE dedupe_key IS NOT NULL AND (
                SELECT id FROM plaxqueue_job
                WHERE dedupe_key = picked.dedupe_key AND {HERE} AND status IN ('ready', 'leased')
            ) IS NULL GROUP BY dedupe_key
        ) AS chosen ORDER BY dedupe_key COLLATE "C", id
        ON CONFLICT (id) DO UPDATE SET status = 'ready', attempts = 0, lost = 0, result = NULL,
            progress = NULL, completed_at = NULL, updated_at = {NOW},
            {assignments(parking.on_entry("job.concurrency_key"))}, body = coalesce(%(body)s::json, job.body),
            run_at = {from_now("random() * %(spread)s::float8")}""",
    FINISHED,
    READY,
    "requeue",
)

_DISCARD = Transition(
    f"DELETE FROM plaxqueue_job AS job WHERE {_PICKED}", READY | FINISHED, ABSENT, "discard"
)

# A finished job cannot move while it still matches a selection. So it is found again by its ctid,
# at half the cost of the primary key.
_PURGE = Transition(
    "DELETE FROM plaxqueue_job AS job WHERE ctid = ANY(ARRAY(SELECT place FROM picked))",
    FINISHED,
    ABSENT,
    "purge",
)

_CANCEL = Transition(
    f"""UPDATE plaxqueue_job AS job SET {UNLEASE}, {parking.UNPARK}, status = 'dead', completed_at = {NOW},
        last_error = '{CANCELLED}', error_type = '{CANCELLED}' WHERE {_PICKED}""",
    UNFINISHED,
    DEAD,
    "cancel",
    Sample("'dead'"),
    after=revoked.revoke("picked"),
)

_ONE = {"requeue": _REQUEUE, "discard": _DISCARD, "cancel": _CANCEL}
_MANY = {"requeue": _REQUEUE, "discard": replace(_PURGE, action="discard"), "purge": _PURGE}

REPLAY_ARCHIVED = new_jobs.insert(
    {name: name for name in ("body", "meta", "task", "priority", "max_attempts")},
    f"FROM plaxqueue_archived_job WHERE id = %(id)s::bigint AND {HERE} AND {STATE} = 'open'",
    "replay_archived",
).select(f"SELECT {STATE}, (SELECT id FROM changed)")


class Step(NamedTuple):
    """What one batch did."""

    changed: int
    #: Jobs that a requeue left alone, since another job holds their dedupe key.
    skipped: int
    #: Where the following batch starts, or None after the last one.
    next: str | None


def one(address: Address, action: OperatorAction, id: int, statuses: tuple[str, ...], **options: Any) -> Step:
    """Change one job if it has one of the statuses, after any transaction that is changing it."""
    picked = read.in_queue(address).filter(id=id, status__in=statuses).select_for_update()
    step = _apply(address, action, _ONE[action], picked, 1, **options)
    if step.changed and action == "cancel":
        announce(address, {id: None})
    return step


def batch(
    address: Address,
    action: OperatorAction,
    finished: "JobQuerySet",
    limit: int,
    after: str | None,
    **options: Any,
) -> Step:
    """Change the next `limit` of some done or dead jobs. Those that someone else has locked are theirs."""
    if after is not None:
        finished = read.past(finished, "completed_at", *read.read_cursor(after, 2))
    picked = finished.order_by("completed_at", "id").select_for_update(skip_locked=True)
    return _apply(address, action, _MANY[action], picked, limit, **options)


def _apply(
    address: Address,
    action: OperatorAction,
    change: Transition,
    picked: "JobQuerySet",
    limit: int,
    body: str | None = None,
    spread: float = 0.0,
) -> Step:
    more = revoked.COPIED if action == "cancel" else ()
    rows = compiled(picked.values("id", "dedupe_key", "completed_at", *more, place=RawSQL("ctid", ())))
    pick = f"""picked AS MATERIALIZED (
        SELECT * FROM ({rows} LIMIT (SELECT {limit})) AS picked WHERE {SHARE_LOCK} LIMIT {limit})"""
    sql = replace(change, before=(pick,), action=change.action if body is None else "mend").select(f"""
        SELECT (SELECT count(*) FROM changed), (SELECT count(*) FROM picked), completed_at, id
        FROM (SELECT) AS one LEFT JOIN (SELECT * FROM picked OFFSET {limit - 1}) AS last ON true""")
    for _ in range(RACES):
        # A send can take one of the dedupe keys at this very moment. The next try sees it.
        with suppress(IntegrityError), transaction(address.using):
            [(changed, seen, *last)] = execute(address.using, sql, address.params(body=body, spread=spread))
            break
    else:
        raise AlreadyExists("Another job holds the dedupe key of a job to requeue.")
    if changed and action != "purge":
        notify.wake(address)
    return Step(changed, seen - changed, read.write_cursor(last) if all(last) else None)


def replay_archived(address: Address, id: int) -> int | None:
    [(state, job_id)] = execute(address.using, REPLAY_ARCHIVED, address.params(id=id))
    require_open(state, address.primitive)
    notify.wake(address)
    return job_id  # type: ignore[no-any-return]
