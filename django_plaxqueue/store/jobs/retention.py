"""Removing old rows, in bounded batches. Any worker may run any of it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, timedelta

from django_plaxqueue.store.db.database import compiled, execute
from django_plaxqueue.store.jobs import actions, read
from django_plaxqueue.store.jobs.due import Due
from django_plaxqueue.store.jobs.transition import ABSENT, READY, Transition, audit
from django_plaxqueue.store.statements import HERE, NOW, Address, actor, first_of_each, from_now

BATCH = 5000

_CUTOFF = from_now("-(%(age)s::float8)")

EXPIRE_ARCHIVE = f"""
    WITH changed AS (
        DELETE FROM plaxqueue_archived_job WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_archived_job WHERE archived_at < {_CUTOFF}
            ORDER BY archived_at LIMIT {BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING primitive_id, queue, job_id AS id
    ), audit AS ({audit("purge_archive", many_queues=True)})
    SELECT count(*) FROM changed"""

EXPIRE_AUDIT = f"""
    WITH changed AS (
        DELETE FROM plaxqueue_audit_entry WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_audit_entry WHERE at < {_CUTOFF}
            ORDER BY at LIMIT {BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING 1
    ) SELECT count(*) FROM changed"""


def expire(using: str, retention: Mapping[str, float]) -> Iterator[None]:
    """Apply the RETENTION setting. It yields after each batch, so that the caller can do other work."""
    for kind, age in retention.items():
        if kind in ("done", "dead"):
            yield from _expire_jobs(using, kind, age)
            continue
        sql = EXPIRE_ARCHIVE if kind == "archive" else EXPIRE_AUDIT
        while execute(using, sql, {"age": age, "actor": actor.get()})[0][0] == BATCH:
            yield


def _expire_jobs(using: str, status: str, age: float) -> Iterator[None]:
    oldest = first_of_each("plaxqueue_job", f"status = '{status}'", ("primitive_id", "queue"), "completed_at")
    sql = f"SELECT g0, g1, {NOW} FROM {oldest} AS oldest WHERE first < {_CUTOFF}"
    for primitive, queue, now in execute(using, sql, {"age": age}):
        address, cutoff = Address(using, primitive, queue), now.astimezone(UTC) - timedelta(seconds=age)
        jobs, after = read.in_queue(address).filter(status=status, completed_at__lt=cutoff), None
        while after := actions.batch(address, "purge", jobs, BATCH, after).next:
            yield
        yield


def remove_orphans(using: str, work: Iterable[Due]) -> Iterator[None]:
    """Remove the jobs whose send committed after their primitive was deleted."""
    for address in {Address(using, each.primitive_id, each.queue) for each in work if not each.group}:
        for part in read.by_index(read.in_queue(address), "ready"):
            ids = compiled(part.values("id")[:BATCH])
            change = f"DELETE FROM plaxqueue_job AS job WHERE id = ANY(ARRAY({ids}))"
            sql = Transition(change, READY, ABSENT, "discard", notes=False).select(
                "SELECT count(*) FROM changed"
            )
            while execute(using, sql, address.params())[0][0] == BATCH:
                yield
        for notes in ("plaxqueue_key_check", "plaxqueue_turn", "plaxqueue_wait_check"):
            execute(using, f"DELETE FROM {notes} WHERE {HERE}", address.params())
