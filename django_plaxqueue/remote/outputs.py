"""What HTTP and MCP callers get back."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, make_dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import UUID

from django_plaxqueue.client.job import ReceivedJob
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import Page, Record

T = TypeVar("T")

#: How many of the mistakes in one request are reported.
MAX_PROBLEMS = 5

logger = logging.getLogger("django_plaxqueue")


@dataclass
class Empty:
    """It was done."""


@dataclass
class Items(Generic[T]):
    data: list[T]


@dataclass
class SentJob:
    """A duplicate has the id of the job that was already there."""

    id: int
    duplicate: bool


@dataclass
class Published:
    """How many subscribed queues got a copy."""

    delivered: int


@dataclass
class DeliveredJob:
    id: int
    body: Any
    meta: dict[str, Any]
    priority: int
    attempts: int
    max_attempts: int | None
    last_error: str | None
    tenant: str | None


_DELIVERED = [each.name for each in fields(DeliveredJob)]
_SHOWN = {each.name: each.type for each in fields(Record) if each.name != "result_secret"}
_SHOWN["result_id"] = str | None
if TYPE_CHECKING:
    JobRecord = Any
else:
    JobRecord = make_dataclass("Record", _SHOWN.items(), namespace={"__doc__": "A job at one moment."})


@dataclass
class Error:
    code: str
    message: str


class Unavailable(PlaxQueueError):
    code = "unavailable"
    status = 503


def delivered(job: ReceivedJob) -> dict[str, Any]:
    """The fields of a DeliveredJob."""
    return {name: getattr(job, name) for name in _DELIVERED}


def shown(record: Record) -> JobRecord:
    return JobRecord(*(getattr(record, name) for name in _SHOWN))


def shown_page(page: Page[Record]) -> Page[JobRecord]:
    return Page([shown(record) for record in page], page.next)


def failure(error: PlaxQueueError) -> Error:
    return Error(error.code, scalars.storable(str(error), 1000))


def invalid(problems: Iterable[Mapping[str, Any]]) -> InvalidArgument:
    """The first few of pydantic's errors."""
    texts = [
        f"{'.'.join(map(str, problem['loc'])) or 'The request'}: {problem['msg']}."
        for problem in list(problems)[:MAX_PROBLEMS]
    ]
    return InvalidArgument(" ".join(texts))


def unavailable(cause: Exception) -> Unavailable:
    """The cause may name hosts and users, so it goes to the site's log and not to the caller."""
    logger.error("A remote call failed in the database.", exc_info=cause)
    return Unavailable(
        "The database did not complete the call. Try again shortly; send with an idempotency_key."
    )


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    if isinstance(value, UUID):
        return str(value)
    return getattr(value, "__dict__", None) or {f.name: getattr(value, f.name) for f in fields(value)}


#: The encoder that stored the bodies, so they come back the same.
to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
