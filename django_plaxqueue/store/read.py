"""Looking at jobs. Each status is read along its own index."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.store.database import compiled, execute, models, table
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import RECORD_FIELDS, ArchivedRecord, Page, Record

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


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


def by_index(scope: "JobQuerySet", status: str) -> list["JobQuerySet"]:
    """The jobs of one status, in parts that each match one index."""
    if status != "ready":
        return [scope.filter(status=status)]
    in_line = scope.in_line().order_by()
    return [in_line.filter(is_task=False), in_line.filter(is_task=True), scope.filter(parked=True)]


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
    order: tuple[Any, ...]
    if status == "ready":
        order, parts = (models.job.RANK, "run_at", "id"), by_index(scope, status)
        if after is not None:
            priority, time, id = read_cursor(after, 3)
            parts = [
                *(past(part.filter(priority=priority), "run_at", time, id) for part in parts),
                *(part.filter(priority__lt=priority) for part in parts),
            ]
    elif status in ("done", "dead"):
        order, parts = ("completed_at", "id"), by_index(scope, status)
        if after is not None:
            parts = [past(parts[0], "completed_at", *read_cursor(after, 2))]
    else:
        statuses = [status] if status else scalars.STATUSES
        order, parts = ("id",), [reduce(or_, (part for s in statuses for part in by_index(scope, s)))]
        if after is not None:
            parts = [parts[0].filter(id__gt=read_cursor(after, 1)[0])]

    first, *rest = (part.order_by(*order).values("id")[: limit + 1] for part in parts)
    ids = compiled(first.union(*rest, all=True) if rest else first)
    chosen = RawSQL(f"id = ANY(ARRAY({ids}))", (), BooleanField())
    found = records(jobs(scope.db).filter(chosen).order_by(*order)[: limit + 1])
    if len(found) <= limit:
        return Page(found, None)
    last = found[limit - 1]
    key: Sequence[Any] = (last.id,)
    if status == "ready":
        key = (last.priority, last.run_at, last.id)
    elif status in ("done", "dead"):
        key = (last.completed_at, last.id)
    return Page(found[:limit], write_cursor(key))


def past(scope: "JobQuerySet", column: str, microseconds: int, id: int) -> "JobQuerySet":
    """The jobs after a time and an id, as a row comparison that an index can start from."""
    try:
        time = _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        raise InvalidArgument("after must be the `next` of an earlier page of this listing.") from None
    return scope.filter(RawSQL(f"({column}, id) > (%s, %s)", (time, id), BooleanField()))


def write_cursor(key: Sequence[int | datetime]) -> str:
    tick = timedelta(microseconds=1)
    return "_".join(str((p.astimezone(UTC) - _EPOCH) // tick if isinstance(p, datetime) else p) for p in key)


def read_cursor(cursor: object, length: int) -> list[int]:
    try:
        numbers = [int(part) for part in str(cursor).split("_")]
    except ValueError:
        numbers = []
    if len(numbers) != length or any(abs(number) > scalars.MAX_ID for number in numbers):
        raise InvalidArgument("after must be the `next` of an earlier page of this listing.")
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
