"""Stored schedules. Whoever holds a schedule's row lock sends its slot and moves it on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.schedule_sets import TOUCH, WINS, Candidate
from django_plaxqueue.store.statements import NOW, actor, audited, from_now

#: Seconds until a slot that could not be sent is tried again.
RETRY = 5

CLOCK = f"greatest({NOW}, reached_at)"
_ACTIVE = "definition IS NOT NULL AND NOT paused"
_WAIT = f"date_part('epoch', greatest(next_at - {CLOCK}, retry_at - {NOW}))"

SELECT = f"""
    SELECT name, definition::text, module, paused, next_at, {CLOCK}, last_run_at, last_job_id, error,
        (SELECT status IN ('ready', 'leased') FROM plaxqueue_job WHERE id = last_job_id) IS TRUE,
        coalesce((definition ->> 'primitive_id')::uuid, (
            SELECT id FROM plaxqueue_primitive AS p
            WHERE p.group = definition ->> 'group' AND p.name = definition ->> 'primitive'
        ))
    FROM plaxqueue_schedule WHERE definition IS NOT NULL"""

POLL = f"""
    WITH touch AS ({TOUCH}), active AS (SELECT name, {_WAIT} AS wait FROM plaxqueue_schedule WHERE {_ACTIVE})
    SELECT {WINS}, ARRAY(SELECT name::text FROM active WHERE wait <= 0 ORDER BY wait), min(wait)
    FROM active"""

DEFINE = audited("""
    INSERT INTO plaxqueue_schedule (name, definition, module, next_at)
    VALUES (%(name)s, %(definition)s::jsonb, %(module)s, %(next_at)s)
    ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, module = excluded.module,
        next_at = excluded.next_at, error = NULL, retry_at = NULL
    RETURNING 1""")

_UPDATE = "UPDATE plaxqueue_schedule SET {} WHERE name = %(name)s RETURNING 1"
REMOVE = audited(_UPDATE.format("definition = NULL"))
PAUSE = audited(_UPDATE.format("paused = %(paused)s, next_at = %(next_at)s, error = NULL, retry_at = NULL"))
ADVANCE = _UPDATE.format("next_at = %(next_at)s, reached_at = %(now)s, error = NULL, retry_at = NULL")
RAN = _UPDATE.format("last_run_at = %(now)s, last_job_id = %(job_id)s")
FAIL = _UPDATE.format(f"error = %(error)s, retry_at = {from_now(str(RETRY))}")


class Stored(NamedTuple):
    name: str
    definition: dict[str, Any]
    module: str
    paused: bool
    next_at: datetime
    #: The schedule's clock, as the row was read.
    now: datetime
    last_run_at: datetime | None
    last_job_id: int | None
    error: str | None
    #: Whether the last job is still ready or leased.
    unfinished: bool
    primitive_id: UUID | None


class Poll(NamedTuple):
    #: Whether the caller's set of schedules should now replace the one in force.
    wins: bool
    due: list[str]
    #: Seconds until the next slot.
    wait: float | None


@contextmanager
def locking(using: str) -> Iterator[None]:
    """A transaction to lock schedules in. PostgreSQL ends it if this process freezes or is cut off."""
    outermost = connection_for(using).get_autocommit()
    with transaction(using):
        if outermost:
            execute(using, "SET LOCAL idle_in_transaction_session_timeout = '30s'", replan=False)
        yield


def poll(using: str, candidate: Candidate | None) -> Poll:
    params = candidate._asdict() if candidate else dict.fromkeys(Candidate._fields)
    return Poll(*execute(using, POLL, params, replan=False)[0])


def read_all(using: str, *, lock: bool = False) -> list[Stored]:
    return _read(using, "ORDER BY name FOR UPDATE" if lock else "ORDER BY name")


def lock(using: str, name: str) -> list[Stored]:
    return _read(using, "AND name = %(name)s FOR UPDATE", name=name)


def lock_if_due(using: str, name: str) -> list[Stored]:
    """The schedule, unless someone else is sending its slot or has just done so."""
    where = f"AND name = %(name)s AND {_ACTIVE} AND {_WAIT} <= 0"
    # Read again under the lock: the first statement may predate the last job, and so not see it.
    return _read(using, f"{where} FOR UPDATE SKIP LOCKED", name=name) and lock(using, name)


def define(using: str, name: str, definition: dict[str, Any], module: str, next_at: datetime) -> None:
    values: dict[str, Any] = {"definition": json.dumps(definition), "module": module, "next_at": next_at}
    _change(using, DEFINE, "define_schedule", name, definition, **values)


def remove(using: str, stored: Stored) -> None:
    _change(using, REMOVE, "remove_schedule", stored.name, stored.definition, stored.primitive_id)


def set_paused(using: str, stored: Stored, paused: bool, next_at: datetime) -> None:
    action = "pause_schedule" if paused else "resume_schedule"
    where = (stored.name, stored.definition, stored.primitive_id)
    _change(using, PAUSE, action, *where, paused=paused, next_at=next_at)


def advance(using: str, stored: Stored, next_at: datetime) -> None:
    execute(using, ADVANCE, {"name": stored.name, "now": stored.now, "next_at": next_at})


def record_run(using: str, stored: Stored, job_id: int) -> None:
    execute(using, RAN, {"name": stored.name, "now": stored.now, "job_id": job_id})


def record_failure(using: str, stored: Stored, error: str) -> None:
    execute(using, FAIL, {"name": stored.name, "error": error})


def _read(using: str, rest: str, **params: Any) -> list[Stored]:
    rows = execute(using, f"{SELECT} {rest}", params)
    return [Stored(name, json.loads(definition), *others) for name, definition, *others in rows]


def _change(
    using: str,
    sql: str,
    action: str,
    name: str,
    target: dict[str, Any],
    primitive: UUID | None = None,
    **values: Any,
) -> None:
    entry = {"actor": actor.get(), "action": action, "detail": json.dumps({"schedule": name})}
    place = {"primitive": primitive or target["primitive_id"], "queue": target["queue"]}
    execute(using, sql, {"name": name, **entry, **place, **values})
