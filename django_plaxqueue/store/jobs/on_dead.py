"""Deaths that still await their `on_dead` callback.

Only a worker's code says whether a job has a callback, and any process can cause a death. So the statement
that kills a job records the death, and a worker later removes the record as it sends the callback.
"""

from typing import NamedTuple

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import (
    HERE,
    PRIMITIVE,
    TRY_SHARE_LOCK,
    Address,
    first_of_each,
    from_now,
)

#: In seconds: how long a death waits for a worker that knows its queue or task.
KEPT = 7 * 86_400
#: How many callbacks share a transaction. Their bodies are all in memory.
BATCH = 200
DROP_BATCH = 5000


class Death(NamedTuple):
    job_id: int
    result_secret: str | None
    #: Both as JSON text.
    body: str
    meta: str | None
    tenant: str | None
    error_type: str | None
    last_error: str | None


_COPIED = ("primitive_id", "queue", *Death._fields[1:])
#: What record() reads of each job.
JOB_COLUMNS = ("id", "status", "task", *_COPIED)

#: For each primitive, queue and task that has pending deaths, the time of the oldest.
OLDEST = first_of_each("plaxqueue_death", "snapshot_id IS NULL", ("primitive_id", "queue", "task"), "died_at")


def record(jobs: str) -> str:
    """An INSERT of a death for each of these jobs that is dead."""
    return f"""
        INSERT INTO plaxqueue_death (job_id, task, {", ".join(_COPIED)})
        SELECT id, coalesce(task, ''), {", ".join(_COPIED)} FROM {jobs} WHERE status = 'dead'"""


_REMOVE = f"""
    DELETE FROM plaxqueue_death WHERE id = ANY(ARRAY(
        SELECT id FROM plaxqueue_death
        WHERE {HERE} AND task = %(task)s::text AND snapshot_id IS NULL
            AND died_at <= {from_now("-(%(age)s::float8)")} AND {TRY_SHARE_LOCK}
        ORDER BY died_at LIMIT (SELECT %(limit)s::int) FOR UPDATE SKIP LOCKED
    ))"""
TAKE = f"""
    WITH taken AS ({_REMOVE} RETURNING *)
    SELECT {", ".join(Death._fields)} FROM taken ORDER BY died_at, job_id"""
DROP = f"WITH dropped AS ({_REMOVE} RETURNING 1) SELECT count(*) FROM dropped"


def take(address: Address, task: str) -> list[Death]:
    """Remove a batch of deaths. Call it in the transaction that sends their callbacks."""
    return [
        Death(*row) for row in execute(address.using, TAKE, address.params(task=task, age=0, limit=BATCH))
    ]


def drop(address: Address, task: str, older_than: float = 0) -> bool:
    """Remove a batch of deaths that get no callback. Return whether more may be left."""
    params = address.params(task=task, age=older_than, limit=DROP_BATCH)
    return bool(execute(address.using, DROP, params)[0][0] == DROP_BATCH)


def copy(source: str, snapshot: str = "NULL") -> str:
    """An INSERT into the statement's primitive, or a snapshot of it, of the deaths that match `source`.

    It must be part of the statement that copies the jobs, or a death in between would be lost or doubled.
    """
    kept = ", ".join(("queue", "task", "died_at", *Death._fields))
    return f"""
        INSERT INTO plaxqueue_death (primitive_id, snapshot_id, {kept})
        SELECT {PRIMITIVE}, {snapshot}::bigint, {kept} FROM plaxqueue_death WHERE {source}"""
