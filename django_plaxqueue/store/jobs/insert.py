"""Sending: one job or a batch, with the ids of the jobs that duplicates ran into."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from django.db import IntegrityError
from django.db.transaction import set_rollback

from django_plaxqueue.store.db import migrated, notify
from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.jobs import debounce, new_jobs, unique_keys
from django_plaxqueue.store.jobs.new_jobs import DEFAULTS, FIELDS, Row
from django_plaxqueue.store.jobs.unique_keys import DEBOUNCE, REFUSING
from django_plaxqueue.store.statements import (
    HERE,
    NOW,
    PRIMITIVE,
    SHARE_LOCK,
    STATE,
    Address,
    array,
    require_open,
)

#: An entry that is refused this often, although no job holds its key, has an id that is in use.
ROUNDS = 20
_ID_IN_USE = "The next job id is in use already: reset the sequence of table plaxqueue_job."

CHUNK_ROWS = 10_000
CHUNK_CHARACTERS = 16_000_000

# nextval() needs a grant on the sequence, and an INSERT does not. So this inserts rows, to be rolled back.
# Having no status, they enter no index but the primary key.
DRAW_IDS = f"""
    WITH drawn AS (
        INSERT INTO plaxqueue_job (primitive_id, queue, status, body)
        SELECT {PRIMITIVE}, '', '', '0' FROM generate_series(1, %(count)s::int) RETURNING id
    ) SELECT array_agg(id ORDER BY id), {NOW} FROM drawn"""


class Sent(NamedTuple):
    """A duplicate has the id of the job that was already there."""

    id: int
    duplicate: bool = False


#: Gets the ids of the jobs that held the keys of a send. If it raises, nothing is added.
OnDuplicates: TypeAlias = Callable[[list[int]], None]


def send(address: Address, rows: Sequence[Row], on_duplicates: OnDuplicates | None = None) -> list[Sent]:
    """Insert all of the rows or none, and return a result for each.

    The row of each task that is inserted gains `created_at`, by the database's clock.
    """
    if not rows:
        return []
    if "expires" in (fields := _fields(rows)):
        for row in rows:
            new_jobs.split_deadline(row)
        fields = _fields(rows)
    kind = notify.kind_of(fields)
    if unique_keys.any_among(fields):
        with transaction(address.using) if len(rows) > 1 else nullcontext():
            results = _send_keyed(address, rows, fields)
            if on_duplicates and (ids := [each.id for each in results if each.duplicate]):
                on_duplicates(ids)
    elif len(rows) > 1 and len(chunks := list(_chunks(rows))) > 1:
        with transaction(address.using):
            results = [Sent(id) for chunk in chunks for id in _insert(address, chunk, fields)]
    elif connection_for(address.using).get_autocommit():
        # The INSERT can send the notification too, which saves a round trip.
        payload = notify.next_payload(address, kind)
        results = list(map(Sent, _insert(address, rows, fields, payload)))
        if payload or notify.covered(address, kind):
            return results
    else:
        results = list(map(Sent, _insert(address, rows, fields)))
    notify.wake(address, kind)
    return results


def _fields(rows: Sequence[Row]) -> frozenset[str]:
    return frozenset().union(*rows).intersection(FIELDS)


def _send_keyed(address: Address, rows: Sequence[Row], fields: frozenset[str]) -> list[Sent]:
    """Ids are drawn in input order, but rows go in by key, so that two batches cannot deadlock."""
    if len(rows) == 1:
        if "debounce_key" in fields:
            return _replace_or_insert(address, rows)
        while not (ids := _insert(address, rows, fields)):
            for holder in _holders(address, rows).values():
                return [Sent(holder, duplicate=True)]
        return [Sent(ids[0])]

    # Every statement counts from one time, or the jobs would come due in the order of their keys.
    ids, now = _draw_ids(address, len(rows))
    numbered = [{**row, "id": id} for row, id in zip(rows, ids, strict=True)]
    results = _send_debounced(address, [row for row in numbered if "debounce_key" in row], now)
    pending = sorted((row for row in numbered if row["id"] not in results), key=_key)
    fields = _fields(pending)
    # A key's holder can finish between the insert and the look-up. Its entry is then sent again.
    for _ in range(ROUNDS):
        for chunk in _chunks(pending):
            results.update((id, Sent(id)) for id in _insert(address, chunk, fields, now=now))
            refused = [row for row in chunk if row["id"] not in results]
            holders = _holders(address, refused)
            results.update(
                (row["id"], Sent(holders[_key(row)], True)) for row in refused if _key(row) in holders
            )
        pending = [row for row in pending if row["id"] not in results]
        if not pending:
            for row, copy in zip(rows, numbered, strict=True):
                if "created_at" in copy and not results[copy["id"]].duplicate:
                    row["created_at"] = copy["created_at"]
            return [results[id] for id in ids]
    raise IntegrityError(_ID_IN_USE)


def _send_debounced(address: Address, rows: Sequence[Row], now: datetime) -> dict[int, Sent]:
    """By drawn id. A statement can change a job once, so a key's first row and its last go in two."""
    firsts = {DEBOUNCE.of(row): row for row in reversed(rows)}
    lasts = {DEBOUNCE.of(row): row for row in rows}
    ordered = [firsts[key] for key in sorted(firsts)]
    sent = [each for chunk in _chunks(ordered) for each in _replace_or_insert(address, chunk, now)]
    results = {row["id"]: each for row, each in zip(ordered, sent, strict=True)}
    for chunk in _chunks([row for key, row in lasts.items() if row is not firsts[key]]):
        _replace_or_insert(address, chunk, now)
    return {row["id"]: Sent(results[firsts[DEBOUNCE.of(row)]["id"]].id, True) for row in rows} | results


def _replace_or_insert(address: Address, rows: Sequence[Row], now: datetime | None = None) -> list[Sent]:
    """Send rows whose debounce keys all differ."""
    fields = _fields(rows)
    sql, params = _prepare(address, rows, fields, now=now)
    while not (found := execute(address.using, sql, params, replan=False)):
        _require_open(address)
    by_key = {tuple(key): Sent(id, replaced) for *key, id, replaced, _ in found}
    for row in rows:
        row["created_at"] = found[0][-1]
    return [by_key[DEBOUNCE.of(row)] for row in rows]


def _draw_ids(address: Address, count: int) -> tuple[list[int], datetime]:
    """Unused ids in ascending order, and the time."""
    try:
        with transaction(address.using):
            [(ids, now)] = execute(address.using, DRAW_IDS, address.params(count=count), replan=False)
            set_rollback(True, address.using)
    except IntegrityError as error:
        raise IntegrityError(_ID_IN_USE) from error
    return ids, now


def _key(row: Row) -> tuple[str, ...]:
    return next(((key.name, *key.of(row)) for key in REFUSING if key.name in row), ())


def _holders(address: Address, rows: Sequence[Row]) -> dict[tuple[str, ...], int]:
    """By _key(), the jobs that hold the keys of these rows."""
    found_ids = {}
    for key in REFUSING:
        if wanted := [key.of(row) for row in rows if key.name in row]:
            arrays = dict(zip(key.columns, map(list, zip(*wanted, strict=True)), strict=True))
            sql = f"""
                SELECT given.*, (
                    SELECT id FROM plaxqueue_job
                    WHERE ({key.sql()}) = ({key.sql("given")}) AND {HERE} AND {key.holds}
                ) FROM unnest({", ".join(f"%({name})s::text[]" for name in arrays)})
                    AS given ({", ".join(arrays)})"""
            found = execute(address.using, sql, address.params(**arrays))
            found_ids.update({(key.name, *values): id for *values, id in found if id is not None})
    if any(_key(row) not in found_ids for row in rows):
        # Until the migration has dropped them, the wider indexes of 0.1 refuse rows that have no holder.
        migrated.require(address.using)
    return found_ids


def _chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = size = 0
    for end, row in enumerate(rows):
        if end - start == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield rows[start:end]
            start, size = end, 0
        size += len(row["body"])
    if rows:
        yield rows[start:]


def _prepare(
    address: Address, rows: Sequence[Row], fields: frozenset[str], **more: Any
) -> tuple[str, dict[str, Any]]:
    """The statement and its parameters."""
    params = address.params(**more)
    if len(rows) == 1:
        params.update(dict.fromkeys(fields), **DEFAULTS)
        params.update(rows[0])
        return _statement(fields, frozenset()), params
    varying = {"body"}
    for field in fields:
        default = DEFAULTS.get(field)
        params[field] = values = [row.get(field, default) for row in rows]
        # The driver takes longer to write an array than the server does to insert its values.
        if field != "body" and values.count(values[0]) == len(values):
            params[field] = values[0]
            continue
        varying.add(field)
        if FIELDS[field] in ("int", "bigint") and None not in values:
            params[field] = array(values)
    # Compact JSON holds no line break, and one text is far cheaper to send than an array.
    params["body"] = "\n".join(params["body"])
    return _statement(fields, frozenset(varying)), params


def _require_open(address: Address) -> None:
    """Asking why only after nothing was inserted keeps the usual send as small as it can be."""
    require_open(execute(address.using, f"SELECT {STATE}", address.params())[0][0], address.primitive)


def _insert(
    address: Address,
    rows: Sequence[Row],
    fields: frozenset[str],
    payload: str | None = None,
    now: datetime | None = None,
) -> list[int]:
    sql, params = _prepare(address, rows, fields, payload=payload, now=now)
    while not (found := execute(address.using, sql, params, replan=False)):
        _require_open(address)
        if unique_keys.any_among(fields):
            return []
    if "task" in fields:
        for row in rows:
            row["created_at"] = found[0][2]
    return found[0][0]  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _statement(fields: frozenset[str], varying: frozenset[str]) -> str:
    """The parameter of each `varying` field has a value for each job. The others are the same for all."""
    values, source = new_jobs.parameters(fields), ""
    if varying:
        arrays = {name: f"{value}[]" for name, value in values.items() if name in varying}
        arrays["body"] = r"string_to_array(%(body)s::text, E'\n')"
        source = f"FROM unnest({', '.join(arrays.values())}) AS given ({', '.join(arrays)})"
        values |= {name: f"given.{name}" for name in arrays}
    keyed = f"AND {SHARE_LOCK} ON CONFLICT DO NOTHING" if unique_keys.any_among(fields) else ""
    now = "%(now)s::timestamptz" if "id" in fields else NOW
    if "debounce_key" in fields:
        return debounce.statement(values, source, now)
    wake = (
        f"CASE WHEN %(payload)s::text IS NOT NULL THEN pg_notify('{notify.CHANNEL}', %(payload)s::text) END"
    )
    change = new_jobs.insert(values, f"{source} WHERE {STATE} = 'open' {keyed}", "send", now=now)
    return change.returning_audit(f"job_ids, {wake}, {NOW}" if "task" in fields else f"job_ids, {wake}")
