"""Querysets of jobs, their records, and the cursors that say where a page or a batch ended."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.store.db.database import execute, models, table
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import RECORD_FIELDS, Record

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BAD_CURSOR = "after must be the `next` of an earlier page of this listing."


def jobs(using: str, **filters: Any) -> "JobQuerySet":
    return table(models.Job, using).filter(**filters)  # type: ignore[return-value]


def in_queue(address: Address) -> "JobQuerySet":
    return jobs(address.using, primitive_id=address.primitive, queue=address.queue)


def records(queryset: QuerySet[Any]) -> list[Record]:
    return [Record(*row) for row in queryset.values_list(*RECORD_FIELDS)]


def by_index(queryset: "JobQuerySet", status: str) -> list["JobQuerySet"]:
    """The jobs of one status, in parts that each match one index."""
    if status != "ready":
        return [queryset.filter(status=status)]
    unparked = queryset.in_delivery_order().order_by()
    return [unparked.filter(is_task=False), unparked.filter(is_task=True), queryset.filter(parked=True)]


def get(queryset: "JobQuerySet", id: int) -> Record:
    for found in records(queryset.filter(id=id)):
        return found
    raise no_job(id)


def no_job(id: int) -> NotFound:
    return NotFound(f"There is no job {id} here. It may have been deleted, archived or purged.")


def past(queryset: "JobQuerySet", column: str, microseconds: int, id: int) -> "JobQuerySet":
    """The jobs after a time and an id, as a row comparison that an index can start from."""
    return queryset.filter(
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


def now(using: str) -> datetime:
    """The database's clock, always with a time zone."""
    return execute(using, "SELECT statement_timestamp()", replan=False)[0][0]  # type: ignore[no-any-return]
