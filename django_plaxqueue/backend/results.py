"""A job's record as the framework's TaskResult."""

from dataclasses import fields
from datetime import datetime
from typing import Any, TypeVar

from django.utils import timezone

from django_plaxqueue.backend.framework import (
    AnyResult,
    AnyTask,
    TaskError,
    TaskResult,
    TaskResultStatus,
    task_backends,
)
from django_plaxqueue.values.records import CANCELLED, LEASE_EXPIRED, Record
from django_plaxqueue.values.scalars import DEFAULT_NAME, site_time

T = TypeVar("T")

STATUSES = {
    "ready": TaskResultStatus.READY,
    "leased": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
    "dead": TaskResultStatus.FAILED,
}


def update(frozen: T, **changes: Any) -> T:
    """Change one of the framework's frozen objects, as its own backends do."""
    for name, value in changes.items():
        object.__setattr__(frozen, name, value)
    return frozen


def unsent(task: AnyTask, args: Any, kwargs: Any, now: datetime) -> AnyResult:
    """The result of a call that has no id yet. Making it turns the arguments into JSON values."""
    return TaskResult(
        task=task,
        id="",
        status=TaskResultStatus.READY,
        enqueued_at=now,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def to_body(result: AnyResult) -> dict[str, Any]:
    """The job's body: the arguments, and what else a result needs that no column keeps."""
    body: dict[str, Any] = {"args": result.args, "kwargs": result.kwargs}
    if result.backend != DEFAULT_NAME:
        body["backend"] = result.backend
    if result.task.run_after is not None:
        body["run_after"] = result.task.run_after.isoformat()
    return body


def from_record(declared: AnyTask, record: Record) -> AnyResult:
    body = record.body if isinstance(record.body, dict) else {}  # An operator may have mended it badly.
    alias = body.get("backend", DEFAULT_NAME)
    # Not by using(), which would check an old job against today's settings.
    task = update(
        object.__new__(type(declared)),
        **{each.name: getattr(declared, each.name) for each in fields(declared)},
    )
    update(
        task,
        priority=record.priority,
        queue_name=record.queue,
        backend=alias if alias in task_backends.settings else declared.backend,
        run_after=datetime.fromisoformat(body["run_after"]) if "run_after" in body else None,
    )
    # Only the latest failures are kept, so a much-tried job no longer knows its first workers.
    failed = {entry["attempt"]: entry for entry in record.errors if entry["attempt"] < record.attempts}
    workers = [failed.get(n, {}).get("worker") for n in range(1, record.attempts)] + [record.worker]
    latest = record.started_at if record.attempts else None
    errors = [to_error(entry["type"], entry["error"]) for entry in record.errors]
    if record.status == "dead" and record.error_type == CANCELLED:
        errors.append(to_error(CANCELLED, CANCELLED))
    return update(
        unsent(task, body.get("args", []), body.get("kwargs", {}), record.created_at),
        id=str(record.id),
        status=STATUSES[record.status],
        started_at=site_time(datetime.fromisoformat(failed[min(failed)]["started_at"])) if failed else latest,
        last_attempted_at=latest,
        finished_at=record.completed_at,
        errors=errors,
        worker_ids=[worker or "" for worker in workers[: record.attempts]],
        _return_value=record.result,
    )


def to_error(kind: str | None, text: str | None) -> TaskError:
    """The framework wants an exception class, also for a failure that raised none."""
    if kind is None or "." not in kind:
        kind = f"django_plaxqueue.errors.{'LeaseExpired' if kind == LEASE_EXPIRED else 'PlaxQueueError'}"
    return TaskError(exception_class_path=kind, traceback=f"{text or ''}\n")


def finish(result: AnyResult, status: TaskResultStatus, value: Any = None) -> None:
    update(result, status=status, finished_at=timezone.now(), _return_value=value)
