"""Copying a primitive's jobs: snapshot, restore and fork. No job ever leaves PostgreSQL."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import UTC, datetime

from django_plaxqueue.errors import AlreadyExists, NotFound
from django_plaxqueue.store import primitives
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute, models, table, transaction
from django_plaxqueue.store.jobs import new_jobs, on_dead, parking, read, revoked, unique_keys, waking
from django_plaxqueue.store.jobs.transition import (
    ABSENT,
    FINISHED,
    READY,
    UNFINISHED,
    UNLEASE,
    Transition,
    assignments,
    columns,
)
from django_plaxqueue.store.primitives import MINE, PrimitiveInfo, locked, owns_job, record
from django_plaxqueue.store.statements import LOCK_KEY, NOW, PRIMITIVE, Address, array, audited
from django_plaxqueue.store.workflows import copies
from django_plaxqueue.values.scalars import site_time


@dataclass(frozen=True, slots=True)
class SnapshotInfo:
    name: str
    job_count: int
    created_at: datetime


@dataclass(frozen=True, slots=True)
class RestorePreview:
    """What a restore would do now."""

    #: The jobs in the snapshot.
    restored: int
    #: Jobs that were sent since, and will be gone.
    dropped: int
    #: Jobs that have since finished or been removed, and will be ready again.
    rerun: int
    #: Those of the dropped jobs that have not finished.
    dropped_unfinished: int
    #: Jobs that had finished, and have since been replayed or removed. They go back to that end.
    reverted: int
    #: Jobs whose body has been changed since.
    rewritten: int


#: The columns that differ in a copy. A leased job is ready there, with at least one attempt left.
_CHANGED = {
    "primitive_id": PRIMITIVE,
    "status": "CASE WHEN status = 'leased' THEN 'ready' ELSE status END",
    "attempts": "CASE WHEN status = 'leased' THEN least(attempts, max_attempts - 1) ELSE attempts END",
    **{
        column: f"CASE WHEN status = 'leased' THEN {value} ELSE {column} END"
        for column, value in parking.on_return("tenant").items()
    },
}
_IN_SNAPSHOT = "plaxqueue_snapshot_job WHERE snapshot_id = %(snapshot)s"
_PENDING_DEATHS = f"{MINE} AND snapshot_id IS NULL"
_SAVED_DEATHS = "snapshot_id = %(snapshot)s"
_RESTORE_DEATHS = f"""
    WITH undone AS (DELETE FROM plaxqueue_death WHERE {_PENDING_DEATHS}) {on_dead.copy(_SAVED_DEATHS)}"""
#: A setting of the restore's transaction, which holds the ids of the jobs from before its wait.
_PRESENT = "plaxqueue.present_jobs"

ADD = f"""
    INSERT INTO plaxqueue_snapshot (primitive_id, name) VALUES ({PRIMITIVE}, %(name)s)
    ON CONFLICT DO NOTHING RETURNING id"""
FIND = f"SELECT id FROM plaxqueue_snapshot WHERE {MINE} AND name = %(name)s"
REMOVE = audited(f"DELETE FROM plaxqueue_snapshot WHERE {MINE} AND name = %(name)s RETURNING id")

# Only a worker reports the end of a run whose job was replaced, so only workers' leases are revoked.
_RUNNING = f"(SELECT * FROM plaxqueue_job WHERE {MINE} AND status = 'leased' AND worker IS NOT NULL)"
REVOKE_RUNNING = f"WITH {', '.join(revoked.revoke(_RUNNING))} SELECT"
# While a revoked run keeps a concurrency key, the restored job that held that key is parked, first in line.
# The restore has deleted the key checks that end such waits, so they are written again.
WAIT_FOR_REVOKED = f"""
    WITH taken AS (SELECT * FROM {revoked.TAKEN_KEYS}), notes AS ({revoked.notes("taken")}),
    parked AS (
        UPDATE plaxqueue_job AS job SET parked = true, parked_for = NULL, waiting_for = NULL,
        run_at = least({waking.RUN_AT}, (
            SELECT min(run_at) - interval '1 microsecond' FROM plaxqueue_job
            WHERE {MINE} AND queue = job.queue AND concurrency_key = job.concurrency_key
                AND {parking.parked_for(parking.Reason.KEY)}
        )) FROM taken
        WHERE (job.concurrency_key, job.primitive_id, job.queue)
                = (taken.concurrency_key, taken.primitive_id, taken.queue)
            AND {parking.HOLDS_KEY}
        RETURNING job.*
    ) {revoked.notes("parked", "run_at")}"""


def take(address: Address, name: str | None) -> SnapshotInfo:
    with locked(address):
        name = name or read.now(address.using).astimezone(UTC).strftime("%Y%m%d-%H%M%S-%f")
        if not (added := execute(address.using, ADD, address.params(name=name))):
            raise AlreadyExists(f"There is already a snapshot {name!r}. Delete it, or choose another name.")
        copy = _copy("plaxqueue_snapshot_job", snapshot_id="%(snapshot)s", job_id="id")
        sql = f"""
            WITH changed AS ({copy} FROM plaxqueue_job WHERE {owns_job(address)} RETURNING job_id),
            steps AS ({copies.to_snapshot("SELECT job_id FROM changed")}),
            deaths AS ({on_dead.copy(_PENDING_DEATHS, "%(snapshot)s")})
            UPDATE plaxqueue_snapshot SET job_count = (SELECT count(*) FROM changed), created_at = {NOW}
            WHERE id = %(snapshot)s RETURNING job_count, created_at"""
        [(count, created_at)] = execute(address.using, sql, address.params(snapshot=added[0][0]))
        record(address, "snapshot", snapshot=name, count=count)
    return SnapshotInfo(name, count, site_time(created_at))


def listed(address: Address) -> list[SnapshotInfo]:
    rows = table(models.Snapshot, address.using).filter(primitive_id=address.primitive).order_by("id")
    return [SnapshotInfo(*row) for row in rows.values_list("name", "job_count", "created_at")]


def delete(address: Address, name: str) -> None:
    with locked(address):
        params = address.entry("delete_snapshot", snapshot=name) | {"name": name}
        if not (removed := execute(address.using, REMOVE, params)):
            raise _missing(name)
        for rows in (_IN_SNAPSHOT, copies.IN_SNAPSHOT, f"plaxqueue_death WHERE {_SAVED_DEATHS}"):
            execute(address.using, f"DELETE FROM {rows}", {"snapshot": removed[0][0]})


def preview(address: Address, name: str) -> RestorePreview:
    state = "status, completed_at, sha256(convert_to(body::text, 'UTF8')) AS body"
    sql = f"""
        SELECT count(job_id), count(*) FILTER (WHERE job_id IS NULL),
            count(*) FILTER (WHERE earlier.status = 'ready' AND (id IS NULL OR now.completed_at IS NOT NULL)),
            count(*) FILTER (WHERE job_id IS NULL AND now.completed_at IS NULL),
            count(*) FILTER (WHERE earlier.status <> 'ready'
                AND (now.status, now.completed_at) IS DISTINCT FROM (earlier.status, earlier.completed_at)),
            count(*) FILTER (WHERE now.body <> earlier.body)
        FROM (SELECT job_id, {state} FROM {_IN_SNAPSHOT}) AS earlier
        FULL JOIN (SELECT id, {state} FROM plaxqueue_job WHERE {owns_job(address)}) AS now ON id = job_id"""
    return RestorePreview(*execute(address.using, sql, {"snapshot": _find(address, name)})[0])


def restore(address: Address, name: str, wait: float) -> int:
    _find(address, name)  # A mistyped name should not hold up the workers.
    with transaction(address.using):
        [(at_once,)] = execute(
            address.using, f"SELECT pg_try_advisory_xact_lock({LOCK_KEY})", address.params()
        )
        earlier = [] if at_once else _remember_present(address)
        with locked(address, exclusive=wait):
            snapshot = _find(address, name)
            execute(address.using, REVOKE_RUNNING, address.params())
            replaced = (
                primitives.remove_jobs(address) if at_once else _remove_present(address, snapshot, earlier)
            )
            copy = f"{_copy('plaxqueue_job AS job', id='job_id')} FROM {_IN_SNAPSHOT}"
            count = _add_jobs(address, copy, snapshot=snapshot)
            waits = copies.renew_notes(owns_job(address))
            for sql in (_RESTORE_DEATHS, copies.from_snapshot(), WAIT_FOR_REVOKED, waits):
                execute(address.using, sql, address.params(snapshot=snapshot))
            record(address, "restore", snapshot=name, count=count, replaced=replaced)
    return count


def _remember_present(address: Address) -> list[int]:
    """Before a restore waits for its lock: remember which jobs exist, and return the snapshots' ids.

    The jobs' ids stay on the server, as ranges, until the transaction ends.
    """
    sql = f"""
        SELECT ARRAY(SELECT id FROM plaxqueue_snapshot WHERE {MINE}),
            set_config('{_PRESENT}', coalesce(range_agg(int8range(id, id, '[]'))::text, '{{}}'), true) IS NULL
        FROM plaxqueue_job WHERE {owns_job(address)}"""
    return list(execute(address.using, sql, address.params())[0][0])


def _remove_present(address: Address, snapshot: int, earlier: list[int]) -> int:
    """Remove all jobs but those sent during the wait. Those give up their leases and any clashing keys."""
    # A job that another restore put back meanwhile was not sent during the wait.
    removed = primitives.remove_jobs(
        address,
        f"""id <@ (SELECT current_setting('{_PRESENT}')::int8multirange) OR EXISTS (
            SELECT FROM plaxqueue_snapshot_job
            WHERE snapshot_id = ANY('{array([snapshot, *earlier])}') AND job_id = job.id
        )""",
    )
    # A key can have one holder, and the restored job had it first.
    for key in unique_keys.ALL:
        sql = f"""
            UPDATE plaxqueue_job SET {key.name} = NULL
            WHERE {MINE} AND {key.name} IS NOT NULL AND {key.holds}
                AND (queue, {key.sql()}) IN (SELECT queue, {key.sql()} FROM {_IN_SNAPSHOT} AND {key.holds})"""
        execute(address.using, sql, address.params(snapshot=snapshot))
    requeue = f"""
        UPDATE plaxqueue_job AS job SET {UNLEASE}, status = 'ready', attempts = {_CHANGED["attempts"]},
            waiting_for = NULL, run_at = {waking.RUN_AT},
            {assignments(parking.on_entry("concurrency_key", "tenant"))}
        WHERE ({owns_job(address)}) AND completed_at IS NULL"""
    _add_jobs(address, requeue, UNFINISHED, READY)
    return removed


def fork(address: Address, group: str, name: str) -> PrimitiveInfo:
    with locked(address):
        made = primitives.create(address.using, group, name)
        target = Address(address.using, made.id)
        # Ids break ties in the order of delivery, so the copies get theirs in the originals' order.
        copy = _copy(
            "plaxqueue_job AS job",
            result_secret=new_jobs.fresh_secret("task"),
            copied_from="id",
            gather_id=copies.FORKED_GATHER,
        )
        deaths = on_dead.copy(f"primitive_id = '{address.primitive}' AND snapshot_id IS NULL")
        steps = copies.to_fork("changed")
        jobs = f"{copy} FROM plaxqueue_job WHERE {owns_job(address)} ORDER BY id"
        count = _add_jobs(target, jobs, after=(f"deaths AS ({deaths})", f"steps AS ({steps})"))
        execute(address.using, copies.renew_notes(owns_job(target)), target.params())
        record(target, "fork", source=address.primitive, count=count)
    return made


def _copy(target: str, **changed: str) -> str:
    return copies.insert_select(target, models.job.JobFields, _CHANGED | changed)


def _add_jobs(
    address: Address,
    change: str,
    was: Set[str] = ABSENT,
    becomes: Set[str] = READY | FINISHED,
    snapshot: int | None = None,
    after: tuple[str, ...] = (),
) -> int:
    """Insert or update jobs anywhere in the primitive. The caller writes the audit entry."""
    sql = Transition(
        change, was, becomes, action=None, returning=columns("copied_from"), after=after, many_queues=True
    ).select("SELECT count(*) FROM changed")
    [(count,)] = execute(address.using, sql, address.params(snapshot=snapshot))
    notify.wake(address)
    return int(count)


def _find(address: Address, name: str) -> int:
    for (id,) in execute(address.using, FIND, address.params(name=name)):
        return int(id)
    raise _missing(name)


def _missing(name: str) -> NotFound:
    return NotFound(f"This primitive has no snapshot {name!r}.")
