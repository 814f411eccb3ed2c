"""Primitives as rows: finding, making, pausing, locking and deleting them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import or_
from typing import Any
from uuid import UUID, uuid4

import psycopg
from django.db import OperationalError

from django_plaxqueue.errors import AlreadyExists, Busy, InvalidArgument, NotFound
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import compiled, execute, models, transaction
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.jobs.transition import ABSENT, FINISHED, UNFINISHED, Transition
from django_plaxqueue.store.statements import (
    LOCK_KEY,
    PRIMITIVE,
    SHARE_LOCK,
    STATE,
    Address,
    audited,
    require_open,
)
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE, MAX_INT, STATUSES, site_time


@dataclass(frozen=True, slots=True)
class PrimitiveInfo:
    """A primitive at one moment."""

    id: UUID
    group: str
    name: str
    paused: bool
    #: None for the default primitive, which nobody created.
    created_at: datetime | None


#: The condition for the rows of the statement's primitive.
MINE = f"primitive_id = {PRIMITIVE}"

_DEFAULT = f"'{DEFAULT_PRIMITIVE}'::uuid, '{DEFAULT_NAME}', '{DEFAULT_NAME}'"
#: Every primitive, with the default one whether or not it has a row.
_ALL = f"""
    SELECT * FROM (
        SELECT id, "group", name, paused, created_at FROM plaxqueue_primitive
        WHERE id <> '{DEFAULT_PRIMITIVE}'
        UNION ALL
        SELECT {_DEFAULT},
            EXISTS (SELECT FROM plaxqueue_primitive WHERE id = '{DEFAULT_PRIMITIVE}' AND paused), NULL
    ) AS primitive"""

CREATE = audited(f"""
    INSERT INTO plaxqueue_primitive (id, "group", name) SELECT {PRIMITIVE}, %(group)s, %(name)s
    WHERE NOT %(reserved)s ON CONFLICT DO NOTHING RETURNING created_at""")
ADD_DEFAULT = (
    f'INSERT INTO plaxqueue_primitive (id, "group", name) VALUES ({_DEFAULT}) ON CONFLICT DO NOTHING'
)
PAUSE = audited(f"""
    UPDATE plaxqueue_primitive SET paused = %(paused)s
    WHERE id = {PRIMITIVE} AND paused <> %(paused)s RETURNING id""")

_SET_TIMEOUT = """
    SELECT previous, set_config('lock_timeout', %(timeout)s, true)
    FROM current_setting('lock_timeout') AS previous"""


def listed(using: str, **filters: object) -> list[PrimitiveInfo]:
    """The primitives with these values in these columns, by group and name."""
    where = "".join(f' AND "{column}" = %({column})s' for column in filters)
    rows = execute(using, f'{_ALL} WHERE true{where} ORDER BY "group", name', filters)
    return [PrimitiveInfo(*row[:4], row[4] and site_time(row[4])) for row in rows]  # type: ignore[call-arg]


def by_name(using: str, group: str, name: str) -> PrimitiveInfo:
    for found in listed(using, group=group, name=name):
        return found
    raise NotFound(f"There is no primitive {name!r} in group {group!r}.")


def by_id(using: str, id: UUID) -> PrimitiveInfo:
    for found in listed(using, id=id):
        return found
    raise NotFound(f"There is no primitive {id}.")


def create(using: str, group: str, name: str) -> PrimitiveInfo:
    address = Address(using, uuid4())
    given = {"group": group, "name": name, "reserved": group == name == DEFAULT_NAME}
    for (created_at,) in execute(using, CREATE, address.entry("create", group=group, name=name) | given):
        return PrimitiveInfo(address.primitive, group, name, False, site_time(created_at))
    raise AlreadyExists(f"Group {group!r} already has a primitive {name!r}.")


def set_paused(address: Address, paused: bool) -> None:
    with transaction(address.using):
        if paused and address.primitive == DEFAULT_PRIMITIVE:
            execute(address.using, ADD_DEFAULT)
        execute(address.using, PAUSE, address.entry("pause" if paused else "resume") | {"paused": paused})
    if not paused:
        notify.wake(address)


def delete(address: Address, wait: float) -> None:
    """Remove all that a primitive holds, apart from its audit entries."""
    if address.primitive == DEFAULT_PRIMITIVE:
        raise InvalidArgument("The default primitive cannot be deleted. Purge its queues instead.")
    with locked(address, exclusive=wait):
        info = by_id(address.using, address.primitive)
        count = remove_jobs(address)
        in_snapshots = f"snapshot_id IN (SELECT id FROM plaxqueue_snapshot WHERE {MINE})"
        for rows in (
            f"plaxqueue_snapshot_job WHERE {in_snapshots}",
            f"plaxqueue_snapshot_step WHERE {in_snapshots}",
            *(f"{table} WHERE {MINE}" for table in _other_tables()),
            f"plaxqueue_primitive WHERE id = {PRIMITIVE}",
        ):
            execute(address.using, f"DELETE FROM {rows}", address.params())
        record(address, "delete_primitive", group=info.group, name=info.name, count=count)


def _other_tables() -> list[str]:
    owned = [
        model
        for model in models.Job._meta.app_config.get_models()
        if hasattr(model, "primitive_id") and model not in (models.Job, models.SnapshotJob, models.AuditEntry)
    ]
    # Samples go first, since a roll-up also locks them first. The other order could deadlock with it.
    return [model._meta.db_table for model in sorted(owned, key=lambda model: model is not models.Sample)]


def owns_job(address: Address) -> str:
    """The condition for a primitive's jobs, spelled so that the partial indexes can serve it."""
    scope = read.jobs(address.using, primitive_id=address.primitive)
    parts = (part for status in STATUSES for part in read.by_index(scope, status))
    return compiled(reduce(or_, parts).values("id")).partition(" WHERE ")[2].replace('"plaxqueue_job".', "")


def remove_jobs(address: Address, only: str = "true") -> int:
    """Remove the primitive's jobs with their key checks and turns.

    It is one statement, so a send that commits meanwhile keeps its job and those rows alike.
    """
    sql = Transition(
        f"DELETE FROM plaxqueue_job AS job WHERE ({owns_job(address)}) AND ({only})",
        UNFINISHED | FINISHED,
        ABSENT,
        action=None,
        after=(
            f"notes AS (DELETE FROM plaxqueue_key_check WHERE {MINE})",
            f"turns AS (DELETE FROM plaxqueue_turn WHERE {MINE})",
        ),
        notes=False,
        many_queues=True,
    ).select("SELECT count(*) FROM changed")
    return int(execute(address.using, sql, address.params())[0][0])


def record(address: Address, action: str, **detail: Any) -> None:
    """Audit the change that this transaction makes."""
    execute(address.using, audited("SELECT"), address.entry(action, **detail))


@contextmanager
def locked(address: Address, *, exclusive: float | None = None) -> Iterator[None]:
    """A transaction in which the primitive exists, and nobody else can restore or delete it.

    With `exclusive`, nobody else can change its jobs either. It is how many seconds to wait for that.
    """
    with (
        transaction(address.using),
        nullcontext() if exclusive is None else _lock_timeout(address, exclusive),
    ):
        lock = SHARE_LOCK if exclusive is None else f"pg_advisory_xact_lock({LOCK_KEY}) IS NULL"
        execute(address.using, f"SELECT {lock}", address.params())
        # A second statement, since the first one's snapshot is from before the wait for the lock.
        [(state,)] = execute(address.using, f"SELECT {STATE}", address.params())
        if state != "paused":
            require_open(state, address.primitive)
        yield


@contextmanager
def _lock_timeout(address: Address, seconds: float) -> Iterator[None]:
    """Bound each wait for a lock in this block, since workers queue up behind it."""
    milliseconds = min(max(round(seconds * 1000), 1), MAX_INT)  # Zero would be no limit.
    [(previous, _)] = execute(address.using, _SET_TIMEOUT, {"timeout": str(milliseconds)})
    try:
        yield
    except OperationalError as error:
        if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
            raise
        raise Busy(
            f"Primitive {address.primitive} is busy, and nothing was changed: another transaction that uses "
            f"its jobs did not end within {seconds:g}s. Pause the primitive and try again, or wait longer."
        ) from None
    # After an error, the rollback restores the setting.
    execute(address.using, _SET_TIMEOUT, {"timeout": previous})
