"""Stored schedules. Whoever holds a schedule's row lock sends its slot and moves it on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.schedule_sets import OTHER_SERVICE_SILENT, TOUCH, WINS, Candidate
from django_plaxqueue.store.statements import NOW, actor, audited, from_now
from django_plaxqueue.values.cron import LATE

#: Seconds until a slot that could not be sent is tried again.
RETRY = 5
#: How many due schedules one poll returns.
ROUND = 500

#: A schedule's own clock. It runs ahead only if the database's was set back, or a test has advanced time.
CLOCK = f"greatest({NOW}, reached_at)"
_ACTIVE = "definition IS NOT NULL AND NOT paused"
_DUE_AT = "greatest(next_at, retry_at)"
_WAIT = f"date_part('epoch', greatest(next_at - {CLOCK}, retry_at - {NOW}))"
_OVERDUE = f"{_ACTIVE} AND next_at < {CLOCK} - interval '{LATE.seconds} seconds'"
_PRIMITIVE = """coalesce((definition ->> 'primitive_id')::uuid, (
    SELECT id FROM plaxqueue_primitive AS p
    WHERE p.group = definition ->> 'group' AND p.name = definition ->> 'primitive'))"""

SELECT = f"""
    SELECT name, definition::text, module, saved, paused, next_at, {CLOCK}, last_run_at, last_job_id, error,
        (SELECT status IN ('ready', 'leased') FROM plaxqueue_job WHERE id = last_job_id) IS TRUE,
        {_OVERDUE}, {_PRIMITIVE}
    FROM plaxqueue_schedule WHERE definition IS NOT NULL"""


def _first(where: str, order: str, limit: object) -> str:
    # A limit that the planner cannot see keeps it to the index, whatever its statistics say.
    return f"""(
        SELECT name::text, {_WAIT} AS wait,
            CASE WHEN saved THEN primitive_id || '/' || (definition ->> 'queue') ELSE name END AS batch
        FROM plaxqueue_schedule WHERE {where} ORDER BY {order} LIMIT (SELECT {limit}::bigint))"""


_AHEAD = _first(f"{_ACTIVE} AND reached_at > {NOW}", "reached_at", "NULL")
_DUE_OR_RETRYING = _first(f"{_ACTIVE} AND {_DUE_AT} <= {from_now(str(RETRY))}", _DUE_AT, "NULL")
_MAY_BE_OVERDUE = f"ARRAY(SELECT name FROM ({_DUE_OR_RETRYING} UNION {_AHEAD}) AS found)"

# It reads the schedules that are due, the next one, and those whose clock is ahead: never all of them.
POLL = f"""
    WITH touch AS ({TOUCH}), soonest AS (
        {_first(f"{_ACTIVE} AND {_DUE_AT} <= {NOW}", _DUE_AT, ROUND)}
        UNION {_first(_ACTIVE, _DUE_AT, 1)}
        UNION {_AHEAD}
    )
    SELECT {WINS} OR {OTHER_SERVICE_SILENT},
        ARRAY(SELECT ARRAY[batch, name] FROM soonest WHERE wait <= 0 ORDER BY wait, name LIMIT {ROUND}),
        min(wait)
    FROM soonest"""

# With the same timing as before, a slot that has just come due is still sent.
DEFINE = audited("""
    INSERT INTO plaxqueue_schedule AS old (name, definition, module, saved, primitive_id, next_at)
    VALUES (%(name)s, %(definition)s::jsonb, %(module)s, %(saved)s,
        CASE WHEN %(saved)s THEN %(primitive)s::uuid END, %(next_at)s)
    ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, module = excluded.module,
        saved = excluded.saved, primitive_id = excluded.primitive_id,
        paused = old.paused AND old.saved = excluded.saved,
        next_at = CASE WHEN coalesce(old.definition -> 'timing', old.suspended_timing)
            = excluded.definition -> 'timing' THEN old.next_at ELSE excluded.next_at END,
        suspended_timing = NULL, error = NULL, retry_at = NULL
    WHERE old.saved = excluded.saved OR old.definition IS NULL
    RETURNING 1""")

_UPDATE = "UPDATE plaxqueue_schedule SET {} WHERE name = %(name)s RETURNING 1"
REMOVE = audited(
    _UPDATE.format(
        "definition = NULL, suspended_timing = CASE WHEN %(suspend)s THEN definition -> 'timing' END"
    )
)
DELETE = audited("DELETE FROM plaxqueue_schedule WHERE name = %(name)s RETURNING 1")
PAUSE = audited(_UPDATE.format("paused = %(paused)s, next_at = %(next_at)s, error = NULL, retry_at = NULL"))

_NAMED = "name = ANY((SELECT %(names)s::text[])::text[])"
# The subqueries hide the arrays' length, so that a long one does not invite a table scan.
_UPDATE_EACH = """
    UPDATE plaxqueue_schedule SET {changes}
    FROM unnest((SELECT %(names)s::text[]), (SELECT %(clocks)s::timestamptz[]), (SELECT %(values)s::{type}[]))
        AS given (schedule, clock, value)
    WHERE name = schedule"""
ADVANCE = _UPDATE_EACH.format(
    changes="next_at = value, reached_at = clock, error = NULL, retry_at = NULL", type="timestamptz"
)
RAN = _UPDATE_EACH.format(changes="last_run_at = clock, last_job_id = value", type="bigint")
FAIL = f"UPDATE plaxqueue_schedule SET error = %(error)s, retry_at = {from_now(str(RETRY))} WHERE {_NAMED}"


class Stored(NamedTuple):
    name: str
    definition: dict[str, Any]
    module: str
    saved: bool
    paused: bool
    next_at: datetime
    #: The schedule's clock, as the row was read.
    now: datetime
    last_run_at: datetime | None
    last_job_id: int | None
    error: str | None
    #: Whether the last job is still ready or leased.
    unfinished: bool
    overdue: bool
    primitive_id: UUID | None


class Poll(NamedTuple):
    #: Whether the sets of declared schedules that are in force should change.
    sets_changed: bool
    #: The names of due schedules, in batches that can be sent together: saved ones go by their queue.
    due: list[list[str]]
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
    [(sets_changed, due, wait)] = execute(using, POLL, params)
    batches: dict[str, list[str]] = {}
    for batch, name in due:
        batches.setdefault(batch, []).append(name)
    return Poll(sets_changed, list(batches.values()), wait)


def listing(
    using: str,
    limit: int | None,
    after: str | None = None,
    *,
    primitives: Sequence[UUID] | None = None,
    containing: str | None = None,
    overdue: bool = False,
) -> list[Stored]:
    """By name, or if only the `overdue` are wanted, the most overdue first."""
    conditions = {
        "AND name > %(after)s": after is not None,
        f"AND {_PRIMITIVE} = ANY(%(primitives)s::uuid[])": primitives is not None,
        "AND strpos(lower(name), lower(%(containing)s)) > 0": containing is not None,
        f"AND name = ANY({_MAY_BE_OVERDUE}) AND ({_OVERDUE}) IS TRUE": overdue,
    }
    where = " ".join(condition for condition, wanted in conditions.items() if wanted)
    rest = f"{where} ORDER BY {'next_at, name' if overdue else 'name'} LIMIT %(limit)s::bigint"
    return _read(using, rest, limit=limit, after=after, primitives=primitives, containing=containing)


def named(using: str, name: str, *, lock: bool = False) -> list[Stored]:
    return _read(using, f"AND name = %(name)s {'FOR UPDATE' if lock else ''}", name=name)


def lock_declared(using: str) -> list[Stored]:
    return _read(using, "AND NOT saved ORDER BY name FOR UPDATE")


def lock_due(using: str, names: list[str]) -> list[Stored]:
    """Those of these schedules whose slot nobody else is sending, or has just sent."""
    # IS TRUE hides the condition from the planner, which might otherwise read every due schedule.
    lock = f"""SELECT name FROM plaxqueue_schedule
        WHERE {_NAMED} AND ({_ACTIVE} AND {_WAIT} <= 0) IS TRUE FOR UPDATE SKIP LOCKED"""
    locked = [name for (name,) in execute(using, lock, {"names": names})]
    # A second statement, as the first may have begun before the last job was committed, and not see it.
    return _read(using, f"AND {_NAMED} ORDER BY next_at, name", names=locked) if locked else []


def clock(using: str, name: str) -> datetime:
    """The clock of a schedule, which need not exist yet."""
    sql = f"SELECT greatest({NOW}, (SELECT reached_at FROM plaxqueue_schedule WHERE name = %(name)s))"
    return execute(using, sql, {"name": name})[0][0]  # type: ignore[no-any-return]


def define(using: str, name: str, definition: dict[str, Any], module: str | None, next_at: datetime) -> bool:
    """Store a schedule that a module declares, or else a saved one. False if the other kind has the name."""
    saved = module is None
    values = {
        "definition": json.dumps(definition),
        "module": module or "",
        "saved": saved,
        "next_at": next_at,
    }
    action = "save_schedule" if saved else "define_schedule"
    return bool(execute(using, DEFINE, _entry(action, name, definition) | values))


def remove(using: str, stored: Stored, *, suspend: bool) -> None:
    """Take a declared schedule out of force. One that is suspended later goes on where it was."""
    execute(using, REMOVE, _entry_for("remove_schedule", stored) | {"suspend": suspend})


def delete(using: str, stored: Stored) -> None:
    execute(using, DELETE, _entry_for("delete_schedule", stored))


def set_paused(using: str, stored: Stored, paused: bool, next_at: datetime) -> None:
    entry = _entry_for("pause_schedule" if paused else "resume_schedule", stored)
    execute(using, PAUSE, entry | {"paused": paused, "next_at": next_at})


def advance(using: str, schedules: Sequence[Stored], slots: list[datetime]) -> None:
    execute(using, ADVANCE, _arrays(schedules) | {"values": slots})


def record_runs(using: str, schedules: Sequence[Stored], job_ids: list[int]) -> None:
    execute(using, RAN, _arrays(schedules) | {"values": job_ids})


def record_failure(using: str, schedules: Sequence[Stored], error: str) -> None:
    execute(using, FAIL, _arrays(schedules) | {"error": error})


def _read(using: str, rest: str, **params: Any) -> list[Stored]:
    rows = execute(using, f"{SELECT} {rest}", params)
    return [Stored(name, json.loads(definition), *others) for name, definition, *others in rows]


def _arrays(schedules: Sequence[Stored]) -> dict[str, Any]:
    return {"names": [each.name for each in schedules], "clocks": [each.now for each in schedules]}


def _entry(action: str, name: str, definition: dict[str, Any]) -> dict[str, Any]:
    """The parameters of an audited() change to one schedule."""
    entry = {"actor": actor.get(), "action": action, "detail": json.dumps({"schedule": name})}
    return {"name": name, "primitive": definition["primitive_id"], "queue": definition["queue"], **entry}


def _entry_for(action: str, stored: Stored) -> dict[str, Any]:
    return _entry(action, stored.name, stored.definition) | {"primitive": stored.primitive_id}
