"""What an operator does to jobs: requeue, discard, purge, cancel and replay."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar
from uuid import UUID

from django.db import IntegrityError, OperationalError
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL
from psycopg.errors import DeadlockDetected

from django_plaxqueue.errors import AlreadyExists
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import compiled, execute, transaction
from django_plaxqueue.store.jobs import descendants, new_jobs, parking, read, revoked, waking
from django_plaxqueue.store.jobs.deaths import announce
from django_plaxqueue.store.jobs.transition import (
    ABSENT,
    DEAD,
    FINISHED,
    READY,
    UNFINISHED,
    UNLEASE,
    Transition,
    assignments,
)
from django_plaxqueue.store.jobs.unique_keys import DEDUPE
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
from django_plaxqueue.values.scalars import MAX_BATCH, MAX_INT

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

OperatorAction = Literal["requeue", "discard", "purge", "cancel"]

T = TypeVar("T")

#: How often to try an action that deadlocks, or loses a dedupe key to a concurrent send.
TRIES = 5

_PICKED = "id = ANY(ARRAY(SELECT id FROM picked))"

# Each statement below changes the jobs in `picked`, which _apply() selects and locks.

# Of the jobs that share a dedupe key only the first goes back, and only if no live job has the key.
# Keys must be taken in the order in which a batch of sends takes them, or the two could deadlock. An UPDATE
# has no order, so this is an ordered INSERT of existing ids, whose ON CONFLICT clause does the update.
_REQUEUE = Transition(
    f"""INSERT INTO plaxqueue_job AS job (id, primitive_id, queue, body)
        SELECT id, {PRIMITIVE}, {QUEUE}, 'null' FROM (
            SELECT id, NULL AS key FROM picked WHERE dedupe_key IS NULL
            UNION ALL
            SELECT min(id), ARRAY[{DEDUPE.sql()}]::text[] FROM picked WHERE dedupe_key IS NOT NULL AND (
                SELECT id FROM plaxqueue_job
                WHERE ({DEDUPE.sql()}) = ({DEDUPE.sql("picked")}) AND {HERE} AND {DEDUPE.holds}
            ) IS NULL GROUP BY 2
        ) AS chosen ORDER BY key COLLATE "C", id
        ON CONFLICT (id) DO UPDATE SET status = 'ready', attempts = 0, lost = 0, result = NULL,
            progress = NULL, completed_at = NULL, updated_at = {NOW}, {new_jobs.AFRESH},
            {assignments(parking.on_entry("job.concurrency_key", "job.tenant"))},
            body = coalesce(%(body)s::json, job.body),
            run_at = {from_now("random() * %(spread)s::float8")}""",
    FINISHED,
    READY,
    "requeue",
    after=(descendants.START_AFRESH,),
)

_DISCARD = Transition(
    f"DELETE FROM plaxqueue_job AS job WHERE {_PICKED}", READY | FINISHED, ABSENT, "discard"
)

# Any update of a finished job takes it out of `picked`. So a picked job still has the ctid that this
# statement saw, which finds it at half the cost of its id.
_PURGE = Transition(
    "DELETE FROM plaxqueue_job AS job WHERE ctid = ANY(ARRAY(SELECT row_id FROM picked))",
    FINISHED,
    ABSENT,
    "purge",
)

_CANCEL = Transition(
    f"""UPDATE plaxqueue_job AS job SET {UNLEASE}, {parking.UNPARK}, status = 'dead', completed_at = {NOW},
        waiting_for = NULL, run_at = {waking.RUN_AT},
        last_error = '{CANCELLED}', error_type = '{CANCELLED}' WHERE {_PICKED}""",
    UNFINISHED,
    DEAD,
    "cancel",
    after=revoked.revoke("picked"),
)


#: What each action's statement also returns, so that a workflow's descendants can be dealt with next:
#: the cancelled jobs' ids, the requeued workflows' ids, or the `gather_id`s of the discarded jobs' steps.
#: A discard deletes those steps, so only its own statement can still read them.
_ALSO_RETURNED = {
    "cancel": "ARRAY(SELECT id FROM changed)",
    "requeue": descendants.PARENTS,
    "discard": """ARRAY(
        SELECT gather_id FROM plaxqueue_step
        WHERE job_id = ANY(ARRAY(SELECT id FROM changed)) AND part = 'step' AND size > 0)""",
}

REPLAY_ARCHIVED = new_jobs.insert(
    {name: name for name in ("body", "meta", "task", "tenant", "priority", "max_attempts")}
    | {"copied_from": "job_id"},
    f"FROM plaxqueue_archived_job WHERE id = %(id)s::bigint AND {HERE} AND {STATE} = 'open'",
    "replay_archived",
    detail=True,
).select(f"SELECT {STATE}, (SELECT id FROM changed)")


class Step(NamedTuple):
    """What one batch did."""

    changed: int
    #: Jobs that a requeue left alone, since another job holds their dedupe key.
    skipped: int
    #: Where the following batch starts, or None after the last one.
    next: str | None


def one(address: Address, action: OperatorAction, id: int, statuses: tuple[str, ...], **options: Any) -> Step:
    """Change one job if it has one of the statuses, after any transaction that is changing it.

    A workflow that is cancelled or discarded takes its unfinished descendants with it.
    """
    picked = read.in_queue(address).filter(id=id, status__in=statuses).select_for_update()
    if action == "requeue":
        return _with_retries(address.using, lambda: _requeue(address, picked, 1, **options))

    return _end(address, _CANCEL if action == "cancel" else _DISCARD, picked, 1)


def batch(
    address: Address,
    action: OperatorAction,
    finished: "JobQuerySet",
    limit: int,
    after: str | None,
    **options: Any,
) -> Step:
    """Change the next `limit` of some done or dead jobs. Those that someone else has locked are theirs.

    A child whose parent is not done is kept, except that a dead one can be discarded.
    """
    if after is not None:
        finished = read.past(finished, "completed_at", *read.read_cursor(after, 2))
    picked = finished.order_by("completed_at", "id").select_for_update(skip_locked=True)
    if action == "requeue":
        return _with_retries(address.using, lambda: _requeue(address, picked, limit, **options))
    removable = descendants.NOT_NEEDED + (" OR status = 'dead'" if action == "discard" else "")
    picked = picked.filter(RawSQL(f"({removable}) IS TRUE", (), BooleanField()))
    if action == "discard":
        return _end(address, replace(_PURGE, action="discard"), picked, limit)
    return _with_retries(address.using, lambda: _apply(address, _PURGE, picked, limit)[0])


def _end(address: Address, change: Transition, picked: "JobQuerySet", limit: int) -> Step:
    """Cancel one job or discard some, and cancel their unfinished descendants."""

    def end() -> tuple[Step, list[tuple[Address, list[int]]]]:
        step, found = _apply(address, change, picked, limit)
        if change.action == "discard":
            return step, _cancel_descendants(address.using, found)
        gathers = descendants.gathers(address.using, found)
        return step, [(address, found), *_cancel_descendants(address.using, gathers)]

    step, cancelled = _with_retries(address.using, end)
    for queue, ids in cancelled:
        for start in range(0, len(ids), MAX_BATCH):
            announce(queue, dict.fromkeys(ids[start : start + MAX_BATCH]))
    return step


def _requeue(
    address: Address, picked: "JobQuerySet", limit: int, body: str | None = None, spread: float = 0.0
) -> Step:
    """A dead workflow goes on from where it was, and so do the dead children that it will wait for."""
    step, parents = _apply(address, _REQUEUE, picked, limit, body, spread)
    while parents:
        gathers, parents = descendants.reopen(address.using, parents), []
        for queue, children in _children(address.using, gathers, "dead"):
            parents += _apply(queue, _REQUEUE, children, MAX_INT, spread=spread)[1]
    return step


def _cancel_descendants(using: str, roots: list[UUID]) -> list[tuple[Address, list[int]]]:
    """Cancel all that descends from the steps with these `gather_id`s, and return the ids by queue.

    It repeats until nothing is left, since a running child may enqueue more meanwhile.
    """
    cancelled: list[tuple[Address, list[int]]] = []
    while roots:
        gathers, before = descendants.below(using, roots), len(cancelled)
        # Leased jobs come last, since a worker's settle may wait for their locks while it holds others.
        for status in ("ready", "leased"):
            for queue, children in _children(using, gathers, status):
                cancelled.append((queue, _apply(queue, _CANCEL, children, MAX_INT)[1]))
        if len(cancelled) == before:
            break
    return cancelled


def _children(using: str, gathers: Sequence[UUID], status: str) -> list[tuple[Address, "JobQuerySet"]]:
    return [
        (queue, read.in_queue(queue).filter(gather_id__in=found, status=status).select_for_update())
        for queue, found in descendants.queues(using, gathers, status)
    ]


def _with_retries(using: str, change: Callable[[], T]) -> T:
    """Make a change in a transaction. It can race a send for a dedupe key, or a settle for locks."""
    tries = 0
    while True:
        try:
            with transaction(using):
                return change()
        except IntegrityError:
            if (tries := tries + 1) == TRIES:
                raise AlreadyExists("Another job holds the dedupe key of a job to requeue.") from None
        except OperationalError as error:
            if (tries := tries + 1) == TRIES or not isinstance(error.__cause__, DeadlockDetected):
                raise


def _apply(
    address: Address,
    change: Transition,
    picked: "JobQuerySet",
    limit: int,
    body: str | None = None,
    spread: float = 0.0,
) -> tuple[Step, list[Any]]:
    """Lock up to `limit` of the jobs and change them. The list is that of _ALSO_RETURNED."""
    action = str(change.action)
    more = revoked.COPIED if action == "cancel" else ("status", *DEDUPE.columns)
    rows = compiled(picked.values("id", "completed_at", *more, row_id=RawSQL("ctid", ())))
    pick = f"""picked AS MATERIALIZED (
        SELECT * FROM ({rows} LIMIT (SELECT {limit})) AS picked WHERE {SHARE_LOCK} LIMIT {limit})"""
    ids = _ALSO_RETURNED.get(action, "NULL")
    sql = replace(change, before=(pick,), action=change.action if body is None else "mend").select(f"""
        SELECT (SELECT count(*) FROM changed), (SELECT count(*) FROM picked), {ids}, completed_at, id
        FROM (SELECT) AS one LEFT JOIN (SELECT * FROM picked OFFSET {limit - 1}) AS last ON true""")
    [(changed, seen, found, *last)] = execute(address.using, sql, address.params(body=body, spread=spread))
    if changed and action != "purge":
        notify.wake(address)
    return Step(changed, seen - changed, read.write_cursor(last) if all(last) else None), found or []


def replay_archived(address: Address, id: int) -> int | None:
    [(state, job_id)] = execute(
        address.using, REPLAY_ARCHIVED, address.params(id=id, detail=json.dumps({"archived_id": id}))
    )
    require_open(state, address.primitive)
    notify.wake(address)
    return job_id  # type: ignore[no-any-return]
