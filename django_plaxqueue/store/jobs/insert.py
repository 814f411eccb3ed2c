"""Inserting jobs."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from django.db import IntegrityError

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.statements import (
    HERE,
    NOW,
    PRIMITIVE,
    QUEUE,
    SHARE_LOCK,
    STATE,
    Address,
    audit,
    check_keys,
    from_now,
    require_open,
)
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS

#: A new job: its body as JSON text, and those of FIELDS that it sets.
Row: TypeAlias = dict[str, Any]

FIELDS = {
    "id": "bigint",
    "body": "text",
    "meta": "json",
    "task": "text",
    "result_secret": "text",
    "lease": "float8",
    "slot": "timestamptz",
    "delay": "float8",
    "run_at": "timestamptz",
    "priority": "smallint",
    "max_attempts": "int",
    "idempotency_key": "text",
    "dedupe_key": "text",
    "concurrency_key": "text",
}
DEFAULTS = {"priority": 0, "max_attempts": DEFAULT_MAX_ATTEMPTS}
#: For each kind of key, the jobs that hold one.
HOLDERS = {"idempotency_key": "true", "dedupe_key": "status IN ('ready', 'leased')"}

#: An entry that is refused this often with no twin in sight has an id that is in use.
ROUNDS = 20
CHUNK_ROWS = 10_000
CHUNK_CHARACTERS = 16_000_000

DRAW_IDS = f"""
    SELECT array_agg(nextval((SELECT pg_get_serial_sequence('plaxqueue_job', 'id')::regclass))), {NOW}
    FROM generate_series(1, %(count)s::int)"""


class Sent(NamedTuple):
    """A duplicate has the id of the job that was already there."""

    id: int
    duplicate: bool = False


def send(address: Address, rows: Sequence[Row]) -> list[Sent]:
    """Insert all of the rows or none, and return a result for each."""
    if not rows:
        return []
    fields = frozenset().union(*rows)
    kind = notify.kind_of(fields)
    if not fields.isdisjoint(HOLDERS):
        with transaction(address.using) if len(rows) > 1 else nullcontext():
            results = _send_keyed(address, rows, fields)
    elif len(rows) > 1 and len(chunks := list(_chunks(rows))) > 1:
        with transaction(address.using):
            results = [Sent(id) for chunk in chunks for id in _insert(address, chunk, fields)]
    elif connection_for(address.using).get_autocommit():
        # The notification can ride along, which saves a round trip.
        payload = notify.take_turn(address, kind)
        results = list(map(Sent, _insert(address, rows, fields, payload)))
        if payload or notify.covered(address, kind):
            return results
    else:
        results = list(map(Sent, _insert(address, rows, fields)))
    notify.wake(address, kind)
    return results


def _send_keyed(address: Address, rows: Sequence[Row], fields: frozenset[str]) -> list[Sent]:
    """Ids are drawn in input order, but rows go in by key, so that two batches cannot deadlock."""
    if len(rows) == 1:
        while not (ids := _insert(address, rows, fields)):
            for twin in _twins(address, rows).values():
                return [Sent(twin, duplicate=True)]
        return [Sent(ids[0])]

    # Every statement counts from one time, or the jobs would come due in the order of their keys.
    [(ids, now)] = execute(address.using, DRAW_IDS, {"count": len(rows)}, replan=False)
    pending = sorted(({**row, "id": id} for row, id in zip(rows, ids, strict=True)), key=_key)
    results: dict[int, Sent] = {}
    # A twin can finish between the insert and the look-up. Its entry is then sent again.
    for _ in range(ROUNDS):
        for chunk in _chunks(pending):
            results.update((id, Sent(id)) for id in _insert(address, chunk, fields | {"id"}, now=now))
            refused = [row for row in chunk if row["id"] not in results]
            twins = _twins(address, refused)
            results.update((row["id"], Sent(twins[_key(row)], True)) for row in refused if _key(row) in twins)
        pending = [row for row in pending if row["id"] not in results]
        if not pending:
            return [results[id] for id in ids]
    raise IntegrityError(f"Job id {pending[0]['id']} is taken: reset the sequence of table plaxqueue_job.")


def _key(row: Row) -> tuple[str, str]:
    return next(((kind, row[kind]) for kind in HOLDERS if kind in row), ("", ""))


def _twins(address: Address, rows: Sequence[Row]) -> dict[tuple[str, str], int]:
    twins = {}
    for kind, holders in HOLDERS.items():
        if keys := [row[kind] for row in rows if kind in row]:
            sql = f"""
                SELECT key, (SELECT id FROM plaxqueue_job WHERE {kind} = key AND {HERE} AND {holders})
                FROM unnest(%(keys)s::text[]) AS key"""
            found = execute(address.using, sql, address.params(keys=keys))
            twins.update({(kind, key): id for key, id in found if id is not None})
    return twins


def _chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = size = 0
    for end, row in enumerate(rows):
        if end - start == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield rows[start:end]
            start, size = end, 0
        size += len(row["body"])
    yield rows[start:]


def _insert(
    address: Address,
    rows: Sequence[Row],
    fields: frozenset[str],
    payload: str | None = None,
    now: datetime | None = None,
) -> list[int]:
    params = address.params(payload=payload, now=now)
    if len(rows) == 1:
        params.update(dict.fromkeys(fields), **DEFAULTS)
        params.update(rows[0])
    else:
        for field in fields:
            default = DEFAULTS.get(field)
            params[field] = [row.get(field, default) for row in rows]
        # Compact JSON holds no line break, and one text is far cheaper to send than an array.
        params["body"] = "\n".join(params["body"])
    while not (found := execute(address.using, _statement(fields, len(rows) > 1), params, replan=False)):
        # Asking why only now keeps the usual send as small as it can be.
        require_open(execute(address.using, f"SELECT {STATE}", params)[0][0], address.primitive)
        if not fields.isdisjoint(HOLDERS):
            return []
    return found[0][0]  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _statement(fields: frozenset[str], many: bool) -> str:
    """An INSERT of just these fields: parsing and planning are most of what a small send costs."""
    names = sorted(fields)
    if many:
        arrays = {name: f"%({name})s::{FIELDS[name]}[]" for name in names}
        arrays["body"] = r"string_to_array(%(body)s::text, E'\n')"
        source = f"FROM unnest({', '.join(arrays.values())}) AS given ({', '.join(names)})"
        values = {name: f"given.{name}" for name in names}
    else:
        source = ""
        values = {name: f"%({name})s::{FIELDS[name]}" for name in names}

    values["body"] += "::json"
    if not fields.isdisjoint(("id", "delay", "run_at")):
        now = "%(now)s::timestamptz" if "id" in fields else NOW
        delayed = from_now(values.pop("delay", "NULL::float8")).replace(NOW, now)
        values["run_at"] = f"coalesce({values.get('run_at', 'NULL')}, {delayed}, {now})"
    if "task" in values:
        values["is_task"] = f"{values['task']} IS NOT NULL"
    keys = ""
    if "concurrency_key" in values:
        values["parked"] = f"{values['concurrency_key']} IS NOT NULL"
        keys = f", keys AS ({check_keys(due='run_at')})"
    keyed = "" if fields.isdisjoint(HOLDERS) else f"AND {SHARE_LOCK} ON CONFLICT DO NOTHING"

    return f"""
        WITH changed AS (
            INSERT INTO plaxqueue_job (primitive_id, queue, {", ".join(values)})
            SELECT {PRIMITIVE}, {QUEUE}, {", ".join(values.values())} {source} WHERE {STATE} = 'open' {keyed}
            RETURNING id{", concurrency_key, priority, run_at" if keys else ""}
        ){keys} {audit("'send'")}
        RETURNING job_ids,
            CASE WHEN %(payload)s::text IS NOT NULL THEN pg_notify('{notify.CHANNEL}', %(payload)s) END"""
