"""The one INSERT of new jobs, which sends, publishes and replays from the archive share."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from django_plaxqueue.store.jobs import parking
from django_plaxqueue.store.jobs.transition import ABSENT, READY, Transition
from django_plaxqueue.store.jobs.unique_keys import DEBOUNCE
from django_plaxqueue.store.statements import NOW, PRIMITIVE, QUEUE, from_now
from django_plaxqueue.values.durations import LONGEST
from django_plaxqueue.values.messages import OPTIONS, Kind
from django_plaxqueue.values.records import DERIVED_KEY
from django_plaxqueue.values.result_ids import NEW_SECRET_SQL

#: A new job: its body as JSON text, and those of FIELDS that it sets.
Row: TypeAlias = dict[str, Any]

_TYPES: dict[Kind, str] = {
    "duration": "float8",
    "time": "timestamptz",
    "deadline": "float8",
    "integer": "int",
    "key": "text",
    "object": "json",
}
#: With their types in SQL. Each goes in the column of its name, unless insert() says otherwise.
FIELDS = {
    "id": "bigint",
    "body": "text",
    "task": "text",
    "result_secret": "text",
    "lease": "float8",
    "slot": "timestamptz",
    "expires_at": "timestamptz",
    "gather_id": "uuid",
    "position": "int",
} | {name: _TYPES[option.kind] for name, option in OPTIONS.items()}
DEFAULTS = {name: option.default for name, option in OPTIONS.items() if option.default is not None}

#: Assignments for a finished job that starts over.
AFRESH = "expires_at = NULL, debounce_until = NULL"


def split_deadline(row: Row) -> None:
    """`expires` is seconds or a time, and SQL needs a field for each."""
    if isinstance(row.get("expires"), datetime):
        row["expires_at"] = row.pop("expires")


def parameters(fields: Iterable[str]) -> dict[str, str]:
    """For insert(): each field's value is the parameter of its name."""
    return {name: f"%({name})s::{FIELDS[name]}" for name in sorted(fields)}


def fresh_secret(task: str) -> str:
    """SQL for the `result_secret` of a new job. Only tasks have one."""
    return f"CASE WHEN {task} IS NOT NULL THEN {NEW_SECRET_SQL} END"


def insert(
    fields: Mapping[str, str], source: str, action: str | None, *, now: str = NOW, **more: Any
) -> Transition:
    """An INSERT of one job for each row of `source`, which is what follows the SELECT list.

    `fields` has the SQL for each field that any job sets. The statement names no others, as parsing
    and planning are most of what a small send costs. `more` is passed on to the Transition.
    """
    values = {"primitive_id": PRIMITIVE, "queue": QUEUE, **fields, "body": f"{fields['body']}::json"}
    if "delay" in values or "run_at" in values or now != NOW:
        delayed = from_now(values.pop("delay", "NULL::float8"), now)
        values["run_at"] = f"coalesce({values.get('run_at', 'NULL')}, {delayed}, {now})"
    if "debounce_key" in values:
        values |= _debounced(values, values.pop("max_delay", "NULL::float8"), now)
    if seconds := values.pop("expires", None):
        first_due = f"greatest({values.get('run_at', now)}, {now})"
        values["expires_at"] = f"coalesce({values.get('expires_at', 'NULL')}, {from_now(seconds, first_due)})"
    if task := values.get("task"):
        values["is_task"] = f"{task} IS NOT NULL"
        values["result_secret"] = f"coalesce({values.get('result_secret', 'NULL')}, {fresh_secret(task)})"
    key, tenant = values.get("concurrency_key"), values.get("tenant")
    if key or tenant:
        values |= parking.on_entry(key or "NULL", tenant or "NULL")
    change = f"""
        INSERT INTO plaxqueue_job AS job ({", ".join(values)}) SELECT {", ".join(values.values())} {source}"""
    return Transition(change, ABSENT, READY, action, notes=bool(key), tenants=bool(tenant), **more)


def _debounced(values: Mapping[str, str], max_delay: str, now: str) -> dict[str, str]:
    """The columns of jobs that all have a debounce key."""
    until = from_now(f"coalesce({max_delay}, {LONGEST})", now)
    # Hashed, since the parts can be longer together than a key may be.
    text = f"json_build_array({', '.join(values.get(name, 'NULL') for name in DEBOUNCE.columns)})::text"
    derived = f"'{DERIVED_KEY}' || encode(sha256(convert_to({text}, 'UTF8')), 'hex')"
    return {
        "debounce_until": until,
        "run_at": f"least({values.get('run_at', now)}, {until})",
        "concurrency_key": f"coalesce({values.get('concurrency_key', 'NULL')}, {derived})",
    }
