"""For a site's own tests: see what was sent, run what is due, and move time on without sleeping."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count
from typing import Any
from unittest import mock

import msgspec

from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.schedules import sync_schedules
from django_plaxqueue.client.sending import Sending
from django_plaxqueue.client.topics import Published, Topics
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store import time_travel
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.jobs.insert import Sent
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.messages import OPTIONS
from django_plaxqueue.values.records import Record
from django_plaxqueue.worker.drain import Drained, run_due_jobs
from django_plaxqueue.worker.handlers import discover

__tracebackhide__ = __unittest = True  # A failed assertion points at the test, not at this file.


@dataclass(frozen=True, slots=True)
class SentJob:
    """A send, an enqueue or a publish. The body is the JSON value, as a handler would get it."""

    id: int
    body: Any
    queue: str | None = None
    task: str | None = None
    topic: str | None = None
    #: The options that were given. Each option of send() is also an attribute. A duration is a timedelta.
    options: dict[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name not in OPTIONS:
            raise AttributeError(f"A sent job has no attribute {name!r}.")
        return self.options.get(name, {} if OPTIONS[name].kind == "object" else OPTIONS[name].default)

    @property
    def args(self) -> list[Any] | None:
        return self.body["args"] if self.task else None

    @property
    def kwargs(self) -> dict[str, Any] | None:
        return self.body["kwargs"] if self.task else None


_ATTRIBUTES = ("id", "body", "queue", "task", "topic", "args", "kwargs", *OPTIONS)
#: How an option of each kind is turned from its stored form into what a test compares.
_SHOWN: dict[str, Callable[[Any], Any]] = {
    "duration": lambda seconds: timedelta(seconds=seconds),
    "time": scalars.site_time,
    "deadline": lambda value: _SHOWN["time" if isinstance(value, datetime) else "duration"](value),
    "object": json.loads,
}


class Outbox(list[SentJob]):
    """Jobs in the order sent. An assertion takes any attributes of SentJob, and returns the matches."""

    def assert_sent(self, queue: str | Queue, *, times: int = 1, **expected: Any) -> list[SentJob]:
        return self._expect(times, queue=getattr(queue, "name", queue), task=None, **expected)

    def assert_enqueued(self, task: Any, *, times: int = 1, **expected: Any) -> list[SentJob]:
        return self._expect(times, task=getattr(task, "module_path", task), **expected)

    def assert_published(self, topic: str, *, times: int = 1, **expected: Any) -> list[SentJob]:
        return self._expect(times, topic=topic, **expected)

    def _expect(self, times: int, **expected: Any) -> list[SentJob]:
        for name, value in expected.items():
            # Without this check, a misspelt name would match nothing and so pass with times=0.
            scalars.choice(name, "An attribute to compare", _ATTRIBUTES)
            if (
                name in OPTIONS
                and OPTIONS[name].kind in ("duration", "deadline")
                and isinstance(value, str | int | float)
            ):
                expected[name] = timedelta(seconds=durations.seconds(value, name))
            elif name == "args" and isinstance(value, list | tuple):
                expected[name] = [_as_stored(each) for each in value]
            elif name == "kwargs" and isinstance(value, dict):
                expected[name] = {key: _as_stored(each) for key, each in value.items()}
        seen = [{name: getattr(job, name) for name in ("queue", *expected)} for job in self]
        found = [job for job in self if all(value == getattr(job, name) for name, value in expected.items())]
        if len(found) != times:
            listing = "".join(f"\n  {job}" for job in seen[:20])
            raise AssertionError(
                f"Expected {times} with {expected}, found {len(found)} among {len(self)}.{listing}"
            )
        return found


@contextmanager
def capture() -> Iterator[Outbox]:
    """Record sends, enqueues and publishes, in every thread, in place of making them. It runs no SQL.

    Input is checked as usual. With no database there are no duplicates, rollbacks or subscribers.
    """
    outbox, ids = Outbox(), count(1)

    def record(row: Row, **target: Any) -> Sent:
        options = {
            name: _SHOWN.get(option.kind, lambda value: value)(row[name])
            for name, option in OPTIONS.items()
            if name in row
        }
        job = SentJob(next(ids), json.loads(row["body"]), task=row.get("task"), options=options, **target)
        outbox.append(job)
        return Sent(job.id)

    def send_rows(queue: Sending, rows: Sequence[Row], on_duplicates: object = None) -> list[Sent]:
        return [record(row, queue=queue.name) for row in rows]

    def publish_row(topics: Topics, topic: str, row: Row) -> Published:
        record(row, topic=topic)
        return Published(0)

    with (
        mock.patch.object(Sending, "send_rows", send_rows),
        mock.patch.object(Topics, "publish_row", publish_row),
    ):
        yield outbox


def queued(using: str | None = None) -> Outbox:
    """The ready jobs in the database, due or not, of every queue and primitive."""
    return Outbox(
        map(_from_record, read.records(read.jobs(write_alias(using), status="ready").order_by("id")))
    )


def run_due(*queues: str | Queue, using: str | None = None) -> Drained:
    """Like drain(), but the first exception of a handler or a task is raised, once the rest have run."""
    errors: list[BaseException] = []
    counts = run_due_jobs(queues, durations.LONGEST, using, errors.append)
    if errors:
        raise errors[0]
    return counts


def advance(duration: Duration, using: str | None = None) -> None:
    """Have this much time pass for delays, backoffs, leases, holds, rates and schedules.

    It ages every job in the database, so it is for tests alone. Python's own clock does not move.
    """
    seconds, using = durations.seconds(duration, "duration"), write_alias(using)
    discover()
    sync_schedules(using, partial=True)
    time_travel.advance(using, seconds)


aqueued = twin(queued)
arun_due = twin(run_due)
aadvance = twin(advance)


def _as_stored(argument: Any) -> Any:
    """The JSON form of a typed value, such as a UUID. A matcher, such as mock.ANY, stays as it is."""
    try:
        return json.loads(msgspec.json.encode(argument))
    except TypeError:
        return argument


def _from_record(record: Record) -> SentJob:
    options = {name: getattr(record, name) for name in OPTIONS if hasattr(record, name)}
    options["expires"] = record.expires_at
    options["delay"] = record.run_at - record.created_at or None
    return SentJob(record.id, record.body, record.queue, record.task, options=options)
