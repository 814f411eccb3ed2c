"""The format of an export: JSON Lines, with one whole job on each line."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from django_plaxqueue.client.sending import to_row
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.queries import finished
from django_plaxqueue.store.queries.scopes import QueueName
from django_plaxqueue.values import scalars
from django_plaxqueue.values.durations import LONGEST
from django_plaxqueue.values.messages import Message

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

#: The first field of each line, whose value is the version of the format.
MARK, VERSION = "plaxqueue_export", 1
#: What an imported job gets. As after a replay, it is due at once, never expires and is not debounced.
OPTIONS = ("meta", "priority", "max_attempts", "idempotency_key", "dedupe_key", "concurrency_key", "tenant")
#: For people who read the file. An import ignores them.
HISTORY = (
    "id",
    "status",
    "attempts",
    "error_type",
    "last_error",
    "debounce_key",
    "created_at",
    "completed_at",
)
_COLUMNS = ("task", "body", "lease", *OPTIONS, *HISTORY)
_FIELDS = {MARK, "group", "primitive", "queue", *_COLUMNS}


class Imported(NamedTuple):
    group: str
    primitive: str
    queue: str
    row: Row


def write(queue: QueueName, jobs: "JobQuerySet") -> Iterator[str]:
    """The lines of one queue's finished jobs, in chunks."""
    start = {MARK: VERSION, "group": queue.group, "primitive": queue.primitive, "queue": queue.queue}
    for chunk in finished.chunks(jobs, _COLUMNS):
        yield "".join(_line(start | job) for job in chunk)


def _line(job: dict[str, Any]) -> str:
    if not job["task"]:
        job["lease"] = None  # For a plain job it is the length of the last claim, not an option.
    # With None, these two mean something other than their default.
    given = {
        name: value for name, value in job.items() if value is not None or name in ("body", "max_attempts")
    }
    text = json.dumps(given, ensure_ascii=False, default=lambda time: scalars.aware(time).isoformat())
    return f"{text}\n"


def is_exported(value: Any) -> bool:
    return isinstance(value, dict) and MARK in value


def read(job: Any) -> Imported:
    """Check one line's value, and make it a job to send."""
    if not isinstance(job, dict) or not {"queue", "body"} <= job.keys():
        raise InvalidArgument(
            'It is not an object with "queue" and "body". For a file of bodies, use `send QUEUE --file`.'
        )
    if job.get(MARK, VERSION) != VERSION:
        raise InvalidArgument(f"It has format {scalars.show(job[MARK])}, and this release reads {VERSION}.")
    if unknown := sorted(job.keys() - _FIELDS):
        raise InvalidArgument(f"A job has no field {scalars.show(unknown[0])}.")
    row = to_row(Message(job["body"], **{name: job[name] for name in OPTIONS if name in job}))
    if job.get("task") is not None:
        row |= _task_fields(job)
    group, primitive = (
        scalars.name(job.get(name, scalars.DEFAULT_NAME), name) for name in ("group", "primitive")
    )
    return Imported(group, primitive, scalars.name(job["queue"], "queue"), row)


def _task_fields(job: dict[str, Any]) -> Row:
    task, body, lease = job["task"], job["body"], job.get("lease")
    if not isinstance(task, str) or not task or task != scalars.storable(task):
        raise InvalidArgument(f"task must be a dotted path, not {scalars.show(task)}.")
    if not (isinstance(body, dict) and type(body.get("args")) is list and type(body.get("kwargs")) is dict):
        raise InvalidArgument(
            'The body of a task must be an object with a list "args" and an object "kwargs".'
        )
    if lease is None:
        return {"task": task}
    if type(lease) not in (int, float) or not 0 < lease <= LONGEST:
        raise InvalidArgument(f"lease must be a number of seconds, not {scalars.show(lease)}.")
    return {"task": task, "lease": float(lease)}
