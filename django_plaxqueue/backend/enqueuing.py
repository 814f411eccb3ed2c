"""The backend that TASKS names."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from django_plaxqueue import conf
from django_plaxqueue.backend import registry, results
from django_plaxqueue.backend.calling import caller_for
from django_plaxqueue.backend.framework import (
    AnyResult,
    AnyTask,
    InvalidTask,
    TaskResultDoesNotExist,
    signals,
    task_backends,
)
from django_plaxqueue.backend.listeners import hears_enqueues
from django_plaxqueue.backend.options import ConfiguredBackend, options_of
from django_plaxqueue.backend.running import Tasks
from django_plaxqueue.client import sending
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, NotFound, PlaxQueueError
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.jobs.insert import Sent
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.task_tools import Arguments, TaskOptions
from django_plaxqueue.values import bodies, job_options, result_ids, scalars
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS, Message
from django_plaxqueue.values.records import Record

NOT_INSTALLED = "PlaxQueueBackend needs its app: add 'django_plaxqueue' to INSTALLED_APPS, and run migrate."

#: json.loads() spends as long again on looking for white space, which stored JSON never has around it.
_read_json = json.JSONDecoder().raw_decode


class PlaxQueueBackend(ConfiguredBackend):
    """Tasks as jobs: an enqueue joins the caller's transaction, and `runqueueworker` runs it."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._task_options: dict[object, TaskOptions] = {}

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        found: list[CheckMessage] = []
        where = f"TASKS[{self.alias!r}]"
        try:
            self.locator, self.defaults  # noqa: B018
        except InvalidArgument as error:
            found.append(Error(f"{where}['OPTIONS']: {error}", id="plaxqueue.E010"))
        if not apps.is_installed("django_plaxqueue"):
            found.append(Error(f"{where}: {NOT_INSTALLED}", id="plaxqueue.E011"))
        return found

    def validate_task(self, task: AnyTask) -> None:
        """The framework calls this as each task is declared, which is how the worker comes to know it."""
        if results.rebuilding.get():
            return
        checked: Any = _WithoutRunAfter(task) if isinstance(task.run_after, timedelta) else task
        super().validate_task(checked)
        if task.name == "<lambda>":
            raise InvalidTask("A task is found by its name, so it cannot be a lambda.")
        try:
            scalars.name(task.queue_name, "queue")
        except InvalidArgument as error:
            raise InvalidTask(str(error)) from None
        registry.remember(task)

    def enqueue(self, task: AnyTask, args: Any, kwargs: Any) -> AnyResult:
        return self.enqueue_calls(task, [(args, kwargs)])[0]

    def enqueue_calls(self, task: AnyTask, calls: Sequence[Arguments]) -> list[AnyResult]:
        """Enqueue all of the calls or none. A duplicate gets the result of the job that has its key."""
        task, to_row = self.row_maker(task)
        rows: list[dict[str, Any]] = []
        for args, kwargs in calls:
            try:
                row = to_row(args, kwargs)
            except (PlaxQueueError, TypeError, ValueError) as error:
                if len(calls) > 1:
                    error.add_note(f"In entry {len(rows)} of the batch.")
                raise
            row["result_secret"] = result_ids.new_secret()
            rows.append(row)
        holders: dict[int, AnyResult] = {}

        def read_holders(ids: list[int]) -> None:
            holders.update((record.id, self._holder_result(task, record)) for record in self._read(ids))

        sent = Queue(self.locator, task.queue_name).send_rows(rows, read_holders)
        is_heard = hears_enqueues()
        return [
            (each.duplicate and holders.get(each.id)) or self.enqueued(task, row, each, is_heard=is_heard)
            for row, each in zip(rows, sent, strict=True)
        ]

    def row_maker(self, task: AnyTask) -> tuple[AnyTask, Callable[[Any, Any], Row]]:
        """The checked task, and a function from its arguments to a new job, for use in this block."""
        task, options = self._accept(task)
        caller, blocks, settings = caller_for(task), job_options.current(), conf.settings()
        same: Row | None = None

        def make(args: Any, kwargs: Any) -> Row:
            nonlocal same
            if same:
                body = results.to_body(task, *caller.encode_arguments(args, kwargs))
                return same | {"body": bodies.encode(body, settings.max_body_bytes, in_batch=True)}
            message = job_options.apply(_message(task, options, args, kwargs, blocks))
            row = sending.to_row(message) | _fields(task, options)
            # With no key functions and no middleware, the rows differ only in their bodies.
            same = None if options.keys or settings.middleware else dict(row)
            return row

        return task, make

    def enqueued(self, task: AnyTask, row: Row, sent: Sent, *, is_heard: bool) -> AnyResult:
        """The result of a row that was sent. Any listener is told of it, unless it was a duplicate."""
        # Under capture(), or where the key's holder has just been removed, there is no stored time.
        enqueued_at = scalars.site_time(row["created_at"]) if "created_at" in row else timezone.now()
        result_id = result_ids.join(sent.id, None if sent.duplicate else row["result_secret"])
        result = results.ready(task, result_id, _read_json(row["body"])[0], enqueued_at)
        if is_heard and not sent.duplicate:
            signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        try:
            id, secret = result_ids.split(result_id)
            records = self._read([id])
        except (InvalidArgument, NotFound):
            records = []
        for record in records:
            is_authentic = constant_time_compare(record.result_secret or "", secret or "")
            if is_authentic and (result := self._to_result(record)):
                return result
        # One message for every cause, so that it tells nobody which jobs exist.
        raise TaskResultDoesNotExist(
            f"There is no result {scalars.show(result_id)}. Its job may have been purged, or its task "
            "removed from the code. A job's number is not enough: pass result.id, or the record's result_id."
        )

    def prepare_job(
        self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any], **overrides: Any
    ) -> tuple[Queue, Message, dict[str, Any]]:
        """For schedules: a call's queue, its message and the further fields of its row.

        `overrides` beat task_options(), as those of job_options() do.
        """
        task, options = self._accept(task)
        message = _message(task, options, args, kwargs, overrides)
        return Queue(self.locator, task.queue_name), message, _fields(task, options)

    @classmethod
    def task_source(cls) -> Tasks:
        """For the worker: load the site's tasks."""
        registry.load()
        queues = {task.queue_name for task in registry.declared.values()}
        for backend in task_backends.all():
            if isinstance(backend, PlaxQueueBackend):
                queues |= backend.queues
        return Tasks(queues)

    def _accept(self, task: AnyTask) -> tuple[AnyTask, TaskOptions]:
        """The task, checked and naming this backend, with the options that the worker will use for it."""
        self.validate_task(task)
        if (options := self._task_options.get(task.func)) is None:
            # Django runs check() only where something has imported the framework before its checks start.
            if not apps.is_installed("django_plaxqueue"):
                raise ImproperlyConfigured(NOT_INSTALLED)
            options = self._task_options[task.func] = options_of(registry.declared[task.module_path])
        return task if task.backend == self.alias else task.using(backend=self.alias), options

    def _read(self, ids: list[int]) -> list[Record]:
        if not ids:
            return []
        using, primitive = self.locator.resolve()
        return read.records(read.jobs(using, id__in=ids, primitive_id=primitive))

    def _holder_result(self, task: AnyTask, holder: Record) -> AnyResult:
        """Another task's result must not pass for this one's, which would then never run."""
        result = self._to_result(holder)
        if result is None or result.task.module_path != task.module_path:
            raise AlreadyExists(
                f"The idempotency key {holder.idempotency_key!r} belongs to job {holder.id} "
                f"({holder.task or 'not a task'}). Give the keys of {task.name}() a prefix of their own, "
                "or add an earlier name of the task to its aliases."
            )
        return result

    def _to_result(self, record: Record) -> AnyResult | None:
        if record.task and not registry.find(record.task):
            registry.load()  # A web process may not have imported the task that has this name as an alias.
        task = registry.find(record.task) if record.task else None
        return results.from_record(task, record, self.alias) if task else None


class _WithoutRunAfter:
    """Django documents a timedelta for run_after, but its own validation can only check a datetime."""

    run_after = None

    def __init__(self, task: AnyTask) -> None:
        self._task = task

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)


def _message(
    task: AnyTask, options: TaskOptions, args: Any, kwargs: Any, from_blocks: Mapping[str, Any]
) -> Message:
    """using() beats the options of job_options() blocks, which beat task_options()."""
    caller = caller_for(task)
    args, kwargs = caller.encode_arguments(args, kwargs)
    chosen: dict[str, Any] = dict(options.times)
    if options.keys:
        typed_args, typed_kwargs = caller.decode_arguments(args, kwargs)
        chosen |= {name: make_key(*typed_args, **typed_kwargs) for name, make_key in options.keys.items()}
    if from_blocks:
        chosen = job_options.merge(chosen, from_blocks)
    run_after: object = task.run_after
    if isinstance(run_after, timedelta):
        chosen = job_options.merge(chosen, {"delay": max(run_after, timedelta(0))})
    elif run_after is not None:
        chosen = job_options.merge(chosen, {"run_at": run_after})
    if "max_delay" in chosen:
        chosen = job_options.without_unused(chosen)
    return Message(
        results.to_body(task, args, kwargs),
        priority=int(task.priority),
        # The worker counts the retries. The other attempts are for when a worker dies.
        max_attempts=options.retries + DEFAULT_MAX_ATTEMPTS,
        **chosen,
    )


def _fields(task: AnyTask, options: TaskOptions) -> dict[str, Any]:
    lease = options.handler.get("lease")
    return {"task": task.module_path} | ({"lease": lease} if lease else {})
