"""A claimed job as the database returns it, and as a Record."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.records import RECORD_FIELDS, Record
from django_plaxqueue.values.scalars import site_time

#: A claimed job, with the COLUMNS below. It stays a tuple of unparsed values until something asks.
Row: TypeAlias = tuple[Any, ...]

_JSON = ("body", "meta", "errors")
#: Fields that follow from the claim itself. Each that is fetched costs about 1% of a quick job.
_IMPLIED = (
    "queue",
    "primitive_id",
    "status",
    "lease_until",
    "updated_at",
    "completed_at",
    "result",
    "progress",
    "waiting_for",
)
COLUMNS = (*(name for name in RECORD_FIELDS if name not in _IMPLIED), "token", "lease")
AT = {name: position for position, name in enumerate(COLUMNS)}
SELECTED = {name: f"{name}::text" if name == "errors" else name for name in COLUMNS}


def held_by(using: str, worker: str) -> list[tuple[Address, Row]]:
    """The jobs that are leased to one process of a worker."""
    sql = f"""
        SELECT primitive_id, queue, {", ".join(SELECTED.values())} FROM plaxqueue_job
        WHERE status = 'leased' AND worker = %(worker)s::text"""
    return [(Address(using, row[0], row[1]), row[2:]) for row in execute(using, sql, {"worker": worker})]


def record(address: Address, row: Row) -> Record:
    """A row with no token is of a job that was taken, and so is done."""
    values = dict(zip(COLUMNS, row, strict=False))
    values.update(queue=address.queue, primitive_id=address.primitive)
    now = values["updated_at"] = values["started_at"].astimezone(UTC)
    if values["token"]:
        values.update(status="leased", lease_until=now + timedelta(seconds=values["lease"]))
    else:
        values.update(status="done", completed_at=now)
    values.update({name: json.loads(values[name]) for name in _JSON if values[name] is not None})
    found = (values.get(name) for name in RECORD_FIELDS)
    return Record(*(site_time(value) if isinstance(value, datetime) else value for value in found))  # type: ignore[arg-type]
