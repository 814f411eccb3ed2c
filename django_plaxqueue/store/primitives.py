"""Primitives as rows: finding, making, pausing, locking and deleting them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import or_
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import psycopg
from django.db import OperationalError

from django_plaxqueue.errors import AlreadyExists, Busy, InvalidArgument, NotFound
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import compiled, execute, models, transaction
from django_plaxqueue.store.queries import read
from django_plaxqueue.store.statements import (
    LOCK_KEY,
    PRIMITIVE,
    SHARE_LOCK,
    STATE,
    Address,
    actor,
    audited,
    require_open,
)
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE, MAX_INT, STATUSES, site_time


class Place(NamedTuple):
    """Where a primitive is."""

    using: str
    primitive: UUID

    def params(self, **more: Any) -> dict[str, Any]:
        return {"primitive": self.primitive, "queue": None, "actor": actor.get(), **more}

    def entry(self, action: str, **detail: Any) -> dict[str, Any]:
        """The parameters of an audited() statement."""
        return self.params(action=action, detail=json.dumps(detail, default=str) if detail else None)


@dataclass(frozen=True, slots=True)
class PrimitiveInfo:
    """A primitive at one moment."""

    id: UUID
    group: str
    name: str
    paused: bool
    #: None for the default primitive, which nobody created.
    created_at: datetime | None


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


def find_id(using: str, group: str, name: str) -> UUID:
    return by_name(using, group, name).id


def create(using: str, group: str, name: str) -> PrimitiveInfo:
    place = Place(using, uuid4())
    given = {"group": group, "name": name, "reserved": group == name == DEFAULT_NAME}
    for (created_at,) in execute(using, CREATE, place.entry("create", group=group, name=name) | given):
        return PrimitiveInfo(place.primitive, group, name, False, site_time(created_at))
    raise AlreadyExists(f"Group {group!r} already has a primitive {name!r}.")


def set_paused(place: Place, paused: bool) -> None:
    with transaction(place.using):
        if paused and place.primitive == DEFAULT_PRIMITIVE:
            execute(place.using, ADD_DEFAULT)
        execute(place.using, PAUSE, place.entry("pause" if paused else "resume") | {"paused": paused})
    if not paused:
        wake(place)


def delete(place: Place, wait: float) -> None:
    """Remove all that a primitive holds, apart from its audit entries."""
    if place.primitive == DEFAULT_PRIMITIVE:
        raise InvalidArgument("The default primitive cannot be deleted. Purge its queues instead.")
    with locked(place, alone=wait):
        info = by_id(*place)
        count = remove_jobs(place)
        for rows in (
            f"plaxqueue_snapshot_job WHERE snapshot_id IN (SELECT id FROM plaxqueue_snapshot WHERE {MINE})",
            *(f"{table} WHERE {MINE}" for table in _other_tables()),
            f"plaxqueue_primitive WHERE id = {PRIMITIVE}",
        ):
            execute(place.using, f"DELETE FROM {rows}", place.params())
        record(place, "delete_primitive", group=info.group, name=info.name, count=count)


def _other_tables() -> list[str]:
    owned = [
        model
        for model in models.Job._meta.app_config.get_models()
        if hasattr(model, "primitive_id") and model not in (models.Job, models.SnapshotJob, models.AuditEntry)
    ]
    # Samples go first, as in a roll-up: the other order could deadlock with one.
    return [model._meta.db_table for model in sorted(owned, key=lambda model: model is not models.Sample)]


def owns_job(place: Place) -> str:
    """The condition for a primitive's jobs, spelled so that the partial indexes can serve it."""
    scope = read.jobs(place.using, primitive_id=place.primitive)
    parts = (part for status in STATUSES for part in read.by_index(scope, status))
    return compiled(reduce(or_, parts).values("id")).partition(" WHERE ")[2]


def remove_jobs(place: Place, only: str = "true") -> int:
    """In one statement, so that a send which commits meanwhile keeps both its job and its KeyCheck."""
    sql = f"""
        WITH changed AS (DELETE FROM plaxqueue_job WHERE ({owns_job(place)}) AND ({only}) RETURNING 1),
        keys AS (DELETE FROM plaxqueue_key_check WHERE {MINE})
        SELECT count(*) FROM changed"""
    return int(execute(place.using, sql, place.params())[0][0])


def record(place: Place, action: str, **detail: Any) -> None:
    """Audit the change that this transaction makes."""
    execute(place.using, audited("SELECT"), place.entry(action, **detail))


def wake(place: Place) -> None:
    """Have the workers look for work, in whichever queue it is."""
    notify.wake(Address(*place, "*"))


@contextmanager
def locked(place: Place, *, alone: float | None = None) -> Iterator[None]:
    """A transaction in which the primitive exists, and nobody else can restore or delete it.

    With `alone`, nobody else can change its jobs either. It is how many seconds to wait for that.
    """
    with transaction(place.using), nullcontext() if alone is None else _giving_up(place, alone):
        lock = SHARE_LOCK if alone is None else f"pg_advisory_xact_lock({LOCK_KEY}) IS NULL"
        execute(place.using, f"SELECT {lock}", place.params())
        # A statement of its own, to see what the lock's last holder did.
        [(state,)] = execute(place.using, f"SELECT {STATE}", place.params())
        if state != "paused":
            require_open(state, place.primitive)
        yield


@contextmanager
def _giving_up(place: Place, seconds: float) -> Iterator[None]:
    """Bound each wait for a lock in this block, since workers queue up behind it."""
    milliseconds = min(max(round(seconds * 1000), 1), MAX_INT)  # Zero would be no limit.
    [(previous, _)] = execute(place.using, _SET_TIMEOUT, {"timeout": str(milliseconds)})
    try:
        yield
    except OperationalError as error:
        if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
            raise
        raise Busy(
            f"Primitive {place.primitive} is busy, and nothing was changed: another transaction that uses "
            f"its jobs did not end within {seconds:g}s. Pause the primitive and try again, or wait longer."
        ) from None
    # After an error, the rollback does this.
    execute(place.using, _SET_TIMEOUT, {"timeout": previous})
