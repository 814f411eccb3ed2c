"""Querysets of jobs, their records, and the cursors that say where a page or a batch ended."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import BooleanField, F, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now
from django.db.models.lookups import GreaterThan

from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.store.db.database import compiled, execute, models, table
from django_plaxqueue.store.statements import Address, array
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import RECORD_FIELDS, ArchivedRecord, Page, Record

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BAD_CURSOR = "after must be the `next` of an earlier page of this listing."


class Count(NamedTuple):
    #: Due, or with an expired lease.
    visible: int
    in_flight: int


def jobs(using: str, **filters: Any) -> "JobQuerySet":
    return table(models.Job, using).filter(**filters)  # type: ignore[return-value]


def in_queue(address: Address) -> "JobQuerySet":
    return jobs(address.using, primitive_id=address.primitive, queue=address.queue)


def records(queryset: QuerySet[Any]) -> list[Record]:
    return [Record(*row) for row in queryset.values_list(*RECORD_FIELDS)]


def by_index(scope: "JobQuerySet", status: str, priorities: range | None = None) -> list["JobQuerySet"]:
    """The jobs of one status, in parts that each match one index. Ready ones can be of some priorities."""
    if status != "ready":
        return [scope.filter(status=status)]
    in_line, parked = scope.in_line(), scope.filter(parked=True)
    if priorities is not None:
        in_line = scope.in_line(f"(SELECT '{array(-each for each in priorities)}'::int[])::int[]")
        parked = parked.filter(priority__gte=priorities.start, priority__lt=priorities.stop)
    return [in_line.order_by().filter(is_task=False), in_line.order_by().filter(is_task=True), parked]


def count(scope: "JobQuerySet") -> Count:
    def total(*parts: "JobQuerySet") -> str:
        return " + ".join(f"(SELECT count(*) FROM ({compiled(p.values('queue'))}) AS part)" for p in parts)

    due = by_index(scope.filter(run_at__lte=Now()), "ready")
    leased = scope.filter(status="leased")
    visible = total(*due, leased.filter(lease_until__lte=Now()))
    return Count(
        *execute(scope.db, f"SELECT {visible}, {total(leased.filter(lease_until__gt=Now()))}", {})[0]
    )


def get(scope: "JobQuerySet", id: int) -> Record:
    for found in records(scope.filter(id=id)):
        return found
    raise NotFound(f"There is no job {id} here. It may have been deleted, archived or purged.")


def page(scope: "JobQuerySet", status: str | None, limit: int, after: object) -> Page[Record]:
    """Ready jobs in the order of delivery, finished ones as they finished, and any others by id."""
    key: tuple[str, ...]
    order: tuple[Any, ...]
    if status == "ready":
        key, order = ("priority", "run_at", "id"), (models.job.RANK, "run_at", "id")
        parts = by_index(scope, status) if after is None else _ready_past(scope, *read_cursor(after, 3))
    elif status in ("done", "dead"):
        key = order = ("completed_at", "id")
        parts = by_index(scope if after is None else past(scope, key[0], *read_cursor(after, 2)), status)
    else:
        # Leased jobs are few, so sorting them beats walking the primary key. For all statuses
        # at once there is no index in this order, and the planner has to choose between the two.
        key, order = ("id",), (F("id") + 0 if status else F("id"),)
        if after is not None:
            scope = scope.filter(GreaterThan(order[0], read_cursor(after, 1)[0]))
        statuses = [status] if status else scalars.STATUSES
        parts = [reduce(or_, (part for each in statuses for part in by_index(scope, each)))]

    # A limit that the planner cannot see makes it prefer an index to a sort, whatever its statistics say.
    size = f"(SELECT {limit + 1})" if status else limit + 1
    firsts = (f"{compiled(part.order_by(*order).values('id'))} LIMIT {size}" for part in parts)
    ids = " UNION ALL ".join(f"(SELECT id FROM ({sql}) AS part LIMIT {limit + 1})" for sql in firsts)
    chosen = RawSQL(f"id = ANY(ARRAY({ids}))", (), BooleanField())
    found = records(jobs(scope.db).filter(chosen).order_by(*order)[: limit + 1])
    if len(found) <= limit:
        return Page(found, None)
    return Page(found[:limit], write_cursor([getattr(found[limit - 1], name) for name in key]))


def _ready_past(scope: "JobQuerySet", priority: int, microseconds: int, id: int) -> list["JobQuerySet"]:
    if priority not in scalars.PRIORITIES:
        raise InvalidArgument(BAD_CURSOR)
    return [
        *by_index(past(scope, "run_at", microseconds, id), "ready", range(priority, priority + 1)),
        *by_index(scope, "ready", range(scalars.PRIORITIES.start, priority)),
    ]


def past(scope: "JobQuerySet", column: str, microseconds: int, id: int) -> "JobQuerySet":
    """The jobs after a time and an id, as a row comparison that an index can start from."""
    return scope.filter(
        RawSQL(f"({column}, id) > (%s, %s)", (from_microseconds(microseconds), id), BooleanField())
    )


def from_microseconds(microseconds: int) -> datetime:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        raise InvalidArgument(BAD_CURSOR) from None


def write_cursor(key: Sequence[int | datetime]) -> str:
    tick = timedelta(microseconds=1)
    return "_".join(
        str((scalars.aware(part) - _EPOCH) // tick if isinstance(part, datetime) else part) for part in key
    )


def read_cursor(cursor: object, length: int) -> list[int]:
    try:
        numbers = [int(part) for part in str(cursor).split("_")]
    except ValueError:
        numbers = []
    if len(numbers) != length or any(abs(number) > scalars.MAX_ID for number in numbers):
        raise InvalidArgument(BAD_CURSOR)
    return numbers


def archive(address: Address) -> QuerySet[Any]:
    return table(models.ArchivedJob, address.using).filter(
        primitive_id=address.primitive, queue=address.queue
    )


def archived(address: Address, limit: int, after: object) -> Page[ArchivedRecord]:
    rows = archive(address).order_by("id").values_list(*(field.name for field in fields(ArchivedRecord)))
    if after is not None:
        rows = rows.filter(id__gt=read_cursor(after, 1)[0])
    found = [ArchivedRecord(*row) for row in rows[: limit + 1]]
    return Page(found[:limit], str(found[limit - 1].id) if len(found) > limit else None)


def now(using: str) -> datetime:
    """The database's clock, always with a time zone."""
    return execute(using, "SELECT statement_timestamp()", replan=False)[0][0]  # type: ignore[no-any-return]
