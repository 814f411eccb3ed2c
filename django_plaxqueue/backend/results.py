"""A job's record as the framework's TaskResult."""

from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.utils import timezone

from django_plaxqueue.backend.calling import caller_for
from django_plaxqueue.backend.framework import AnyResult, AnyTask, TaskError, TaskResultStatus
from django_plaxqueue.backend.options import our_backend
from django_plaxqueue.values import result_ids
from django_plaxqueue.values.records import CANCELLED, EXPIRED, LEASE_EXPIRED, NOT_STORED, Record
from django_plaxqueue.values.scalars import DEFAULT_NAME, site_time

T = TypeVar("T")

STATUSES = {
    "ready": TaskResultStatus.READY,
    "leased": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
    "dead": TaskResultStatus.FAILED,
}

#: True while a stored job's task is being rebuilt. The backend then skips its validation: the job
#: must stay readable after its queue has left QUEUES.
rebuilding = ContextVar("plaxqueue_rebuilding", default=False)


class TaskResult(AnyResult):
    __slots__ = ()

    @property
    def return_value(self) -> Any:
        """The task succeeded, but the note that is stored in place of a large value must not pass for it."""
        value = super().return_value
        if isinstance(value, dict) and value.keys() == {NOT_STORED}:
            raise ValueError(f"The return value was not stored. {value[NOT_STORED]}")
        return value


def update(frozen: T, **changes: Any) -> T:
    """Change one of the framework's frozen objects, as its own backends do."""
    for name, value in changes.items():
        object.__setattr__(frozen, name, value)
    return frozen


def ready(task: AnyTask, id: str, body: dict[str, Any], enqueued_at: datetime) -> AnyResult:
    """The result of a job that has not run."""
    result: AnyResult = TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=[],
        kwargs={},
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )
    # Passed to the constructor, they would be checked and copied, although they were just read from JSON.
    return update(result, args=body.get("args", []), kwargs=body.get("kwargs", {}))


def to_body(task: AnyTask, args: Any, kwargs: Any) -> dict[str, Any]:
    """The job's body: the encoded arguments, and what else a result needs that no column keeps."""
    body: dict[str, Any] = {"args": args, "kwargs": kwargs}
    if task.backend != DEFAULT_NAME:
        body["backend"] = task.backend
    run_after: object = task.run_after
    if isinstance(run_after, timedelta):
        body["run_after_seconds"] = run_after.total_seconds()
    elif isinstance(run_after, datetime):
        body["run_after"] = run_after.isoformat()
    return body


def from_record(declared: AnyTask, record: Record, read_by: str | None = None) -> AnyResult:
    """`read_by` is the alias of the backend that found the record. The result's refresh() will use it."""
    body = record.body if isinstance(record.body, dict) else {}  # An operator can requeue with any body.
    task = _as_enqueued(declared, record, body, read_by)
    attempts = record.attempts + bool(record.waiting_for)  # A workflow's wait gives its attempt back.
    # Attempts that were given back are not counted, and their numbers are used again. Only the latest
    # failures are kept, so a job with very many no longer knows its first workers.
    earlier = {
        entry["attempt"]: entry
        for entry in record.errors
        if entry["attempt"] < attempts and entry.get("charged", True)
    }
    workers = [earlier.get(n, {}).get("worker") for n in range(1, attempts)] + [record.worker]
    latest = record.started_at if attempts else None
    first = site_time(datetime.fromisoformat(earlier[min(earlier)]["started_at"])) if earlier else latest
    errors = [to_error(entry["type"], entry["error"]) for entry in record.errors]
    if record.status == "dead" and record.error_type in (CANCELLED, EXPIRED):
        errors.append(to_error(record.error_type, record.error_type))
    return update(
        ready(task, result_ids.join(record.id, record.result_secret), body, record.created_at),
        status=TaskResultStatus.RUNNING if record.waiting_for else STATUSES[record.status],
        started_at=first,
        last_attempted_at=latest,
        finished_at=record.completed_at,
        errors=errors,
        worker_ids=[worker or "" for worker in workers[:attempts]],
        _return_value=caller_for(task).decode_result(record.result),
    )


def to_error(kind: str | None, text: str | None) -> TaskError:
    """The framework wants an exception class, also for a failure that raised none."""
    if kind is None or "." not in kind:
        kind = f"django_plaxqueue.errors.{'LeaseExpired' if kind == LEASE_EXPIRED else 'PlaxQueueError'}"
    return TaskError(exception_class_path=kind, traceback=f"{text or ''}\n")


def finish(result: AnyResult, status: TaskResultStatus, encoded_value: Any = None) -> None:
    value = caller_for(result.task).decode_result(encoded_value)
    update(result, status=status, finished_at=timezone.now(), _return_value=value)


def _as_enqueued(declared: AnyTask, record: Record, body: dict[str, Any], read_by: str | None) -> AnyTask:
    """The task with what using() had changed when it was enqueued."""
    backend = our_backend(body.get("backend", DEFAULT_NAME), read_by, declared.backend)
    if backend is None:  # The process has no such backend in its settings, so nothing could be refreshed.
        return declared
    if read_by and (reader := our_backend(read_by)) and reader.locator != backend.locator:
        backend = reader
    run_after: Any = None
    if "run_after" in body:
        run_after = datetime.fromisoformat(body["run_after"])
    elif "run_after_seconds" in body:
        run_after = timedelta(seconds=body["run_after_seconds"])
    changes: dict[str, Any] = {
        "priority": record.priority,
        "queue_name": record.queue,
        "backend": backend.alias,
        "run_after": run_after,
    }
    if all(getattr(declared, name) == value for name, value in changes.items()):
        return declared
    token = rebuilding.set(True)
    try:
        return replace(declared, **changes)
    finally:
        rebuilding.reset(token)
