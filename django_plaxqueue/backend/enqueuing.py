"""The backend that TASKS names."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.utils import timezone

from django_plaxqueue.backend import listeners, registry, results
from django_plaxqueue.backend.framework import (
    AnyResult,
    AnyTask,
    BaseTaskBackend,
    InvalidTask,
    TaskResultDoesNotExist,
    signals,
    task_backends,
)
from django_plaxqueue.backend.running import Tasks
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument, NotFound, PlaxQueueError
from django_plaxqueue.store.queries import read
from django_plaxqueue.task_tools import Call, options_of
from django_plaxqueue.values import scalars
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS, Message

OPTIONS = ("database", "group", "primitive")


class PlaxQueueBackend(BaseTaskBackend):
    """Tasks as jobs: an enqueue joins the caller's transaction, and `runqueueworker` runs it."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    @cached_property
    def locator(self) -> Locator:
        given = {
            scalars.choice(str(key).lower(), "A key", OPTIONS): self.options[key] for key in self.options
        }
        group, name = (scalars.name(given.get(key, scalars.DEFAULT_NAME), key) for key in OPTIONS[1:])
        if (using := given.get("database")) is not None:
            scalars.choice(using, "database", settings.DATABASES)
        return Locator(using, None, group, name)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        try:
            self.locator  # noqa: B018
        except InvalidArgument as error:
            return [Error(f"TASKS[{self.alias!r}]['OPTIONS']: {error}", id="plaxqueue.E010")]
        return []

    def validate_task(self, task: AnyTask) -> None:
        """The framework calls this as each task is declared, which is how the worker comes to know it."""
        super().validate_task(task)
        if task.name == "<lambda>":
            raise InvalidTask("A task is found by its name, so it cannot be a lambda.")
        try:
            scalars.name(task.queue_name, "queue")
        except InvalidArgument as error:
            raise InvalidTask(str(error)) from None
        registry.remember(task)

    def enqueue(self, task: AnyTask, args: Any, kwargs: Any) -> AnyResult:
        return self.enqueue_calls(task, [(args, kwargs)])[0]

    def enqueue_calls(self, task: AnyTask, calls: Sequence[Call]) -> list[AnyResult]:
        """Enqueue all of the calls or none. A duplicate gets the result of the job that has its key."""
        self.validate_task(task)
        queue, fields, now = Queue(self.locator, task.queue_name), _fields(task), timezone.now()
        fresh, rows = [], []
        for args, kwargs in calls:
            try:
                fresh.append(results.unsent(task, args, kwargs, now))
                rows.append(queue.to_row(_message(fresh[-1])) | fields)
            except (PlaxQueueError, TypeError, ValueError) as error:
                if len(calls) > 1:
                    error.add_note(f"In entry {len(rows)} of the batch.")
                raise
        sent = queue.send_rows(rows)
        twins = self._read([id for id, duplicate in sent if duplicate])
        heard = listeners.hears_enqueues()
        for position, (id, duplicate) in enumerate(sent):
            result = results.update(fresh[position], id=str(id))
            if duplicate:
                fresh[position] = twins.get(id, result)
            elif heard:
                signals.task_enqueued.send(type(self), task_result=result)
        return fresh

    def get_result(self, result_id: str) -> AnyResult:
        try:
            id = scalars.row_id(result_id)
            return self._read([id])[id]
        except (InvalidArgument, NotFound, KeyError):
            raise TaskResultDoesNotExist(
                f"There is no result {scalars.show(result_id)}. "
                "Its job may have been purged, or its task removed from the code."
            ) from None

    def prepare_job(
        self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Queue, Message, dict[str, Any]]:
        """For schedules: a call's queue, its message and the further fields of its row."""
        message = _message(results.unsent(task, args, kwargs, timezone.now()))
        return Queue(self.locator, task.queue_name), message, _fields(task)

    @classmethod
    def task_source(cls) -> Tasks:
        """For the worker: load the site's tasks."""
        registry.load()
        queues = {task.queue_name for task in registry.declared.values()}
        for backend in task_backends.all():
            if isinstance(backend, PlaxQueueBackend):
                queues |= backend.queues
        return Tasks(queues)

    def _read(self, ids: list[int]) -> dict[int, AnyResult]:
        if not ids:
            return {}
        using, primitive = self.locator.resolve()
        return {
            record.id: results.from_record(task, record)
            for record in read.records(read.jobs(using, id__in=ids, primitive_id=primitive))
            if record.task and (task := registry.find(record.task))
        }


def _message(result: AnyResult) -> Message:
    task, options = result.task, options_of(result.task)
    message = Message(
        results.to_body(result),
        run_at=task.run_after,
        priority=int(task.priority),
        # The worker counts the retries. The rest is for attempts whose worker dies.
        max_attempts=options.retries + DEFAULT_MAX_ATTEMPTS,
    )
    for name, make_key in options.keys.items():
        setattr(message, name, make_key(*result.args, **result.kwargs))
    return message


def _fields(task: AnyTask) -> dict[str, Any]:
    lease = options_of(task).handler.get("lease")
    return {"task": task.module_path} | ({"lease": lease} if lease else {})
