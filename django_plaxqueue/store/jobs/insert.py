"""Sending: one job or a batch, with the ids of the jobs that duplicates ran into."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from django.db import IntegrityError
from django.db.transaction import set_rollback

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.jobs import new_jobs
from django_plaxqueue.store.jobs.new_jobs import DEFAULTS, FIELDS
from django_plaxqueue.store.jobs.new_jobs import Row as Row
from django_plaxqueue.store.statements import HERE, NOW, PRIMITIVE, SHARE_LOCK, STATE, Address, require_open

#: For each key that refuses duplicates, the jobs that hold one.
HOLDERS = {"idempotency_key": "true", "dedupe_key": "status IN ('ready', 'leased')"}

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


def send(address: Address, rows: Sequence[Row]) -> list[Sent]:
    """Insert all of the rows or none, and return a result for each.

    The row of each task that is inserted gains `created_at`, by the database's clock.
    """
    if not rows:
        return []
    fields = frozenset().union(*rows).intersection(FIELDS)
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
            for holder in _holders(address, rows).values():
                return [Sent(holder, duplicate=True)]
        return [Sent(ids[0])]

    # Every statement counts from one time, or the jobs would come due in the order of their keys.
    ids, now = _draw_ids(address, len(rows))
    numbered = [{**row, "id": id} for row, id in zip(rows, ids, strict=True)]
    pending = sorted(numbered, key=_key)
    results: dict[int, Sent] = {}
    # A key's holder can finish between the insert and the look-up. Its entry is then sent again.
    for _ in range(ROUNDS):
        for chunk in _chunks(pending):
            results.update((id, Sent(id)) for id in _insert(address, chunk, fields | {"id"}, now=now))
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


def _draw_ids(address: Address, count: int) -> tuple[list[int], datetime]:
    """Unused ids in ascending order, and the time."""
    try:
        with transaction(address.using):
            [(ids, now)] = execute(address.using, DRAW_IDS, address.params(count=count), replan=False)
            set_rollback(True, address.using)
    except IntegrityError as error:
        raise IntegrityError(_ID_IN_USE) from error
    return ids, now


def _key(row: Row) -> tuple[str, str]:
    return next(((kind, row[kind]) for kind in HOLDERS if kind in row), ("", ""))


def _holders(address: Address, rows: Sequence[Row]) -> dict[tuple[str, str], int]:
    found_ids = {}
    for kind, holders in HOLDERS.items():
        if keys := [row[kind] for row in rows if kind in row]:
            sql = f"""
                SELECT key, (SELECT id FROM plaxqueue_job WHERE {kind} = key AND {HERE} AND {holders})
                FROM unnest(%(keys)s::text[]) AS key"""
            found = execute(address.using, sql, address.params(keys=keys))
            found_ids.update({(kind, key): id for key, id in found if id is not None})
    return found_ids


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
    if "task" in fields:
        for row in rows:
            row["created_at"] = found[0][2]
    return found[0][0]  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _statement(fields: frozenset[str], many: bool) -> str:
    values, source = new_jobs.parameters(fields), ""
    if many:
        arrays = {name: f"{value}[]" for name, value in values.items()}
        arrays["body"] = r"string_to_array(%(body)s::text, E'\n')"
        source = f"FROM unnest({', '.join(arrays.values())}) AS given ({', '.join(arrays)})"
        values = {name: f"given.{name}" for name in arrays}
    keyed = "" if fields.isdisjoint(HOLDERS) else f"AND {SHARE_LOCK} ON CONFLICT DO NOTHING"
    now = "%(now)s::timestamptz" if "id" in fields else NOW
    wake = (
        f"CASE WHEN %(payload)s::text IS NOT NULL THEN pg_notify('{notify.CHANNEL}', %(payload)s::text) END"
    )
    change = new_jobs.insert(values, f"{source} WHERE {STATE} = 'open' {keyed}", "send", now=now)
    return change.returning_audit(f"job_ids, {wake}, {NOW}" if "task" in fields else f"job_ids, {wake}")
