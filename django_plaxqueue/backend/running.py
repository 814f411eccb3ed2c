"""Tasks as the worker's handlers, with the framework's signals around them."""

from asyncio import CancelledError
from collections.abc import Collection
from dataclasses import replace
from inspect import iscoroutinefunction
from typing import Any
from weakref import WeakValueDictionary

from django.dispatch import receiver

from django_plaxqueue.backend import registry, results
from django_plaxqueue.backend.framework import (
    AnyResult,
    AnyTask,
    TaskContext,
    TaskResultStatus,
    normalize_json,
    signals,
)
from django_plaxqueue.backend.listeners import hears_runs, unlogged
from django_plaxqueue.signals import job_dead
from django_plaxqueue.task_tools import options_of
from django_plaxqueue.values.records import Record
from django_plaxqueue.worker.executor import failure
from django_plaxqueue.worker.handlers import Handler
from django_plaxqueue.worker.job import RunningJob

NOT_JSON = (TypeError, ValueError, RecursionError)

#: By alias and id, jobs whose failure was signalled as it was raised, and is not yet stored.
_signalled: WeakValueDictionary[tuple[str, int], RunningJob] = WeakValueDictionary()


class Tasks:
    """The worker's TaskSource."""

    def __init__(self, queues: Collection[str]) -> None:
        self.queues = queues
        self._handlers: dict[str, Handler] = {}

    def handler(self, name: str) -> Handler | None:
        if name not in self._handlers and (task := registry.find(name)):
            self._handlers[name] = Runner(task).handler
        return self._handlers.get(name)


class Runner:
    """Runs one task's jobs. A receiver that raises is logged, and changes no outcome."""

    def __init__(self, task: AnyTask) -> None:
        self.task, options = task, options_of(task)
        function = self.arun if iscoroutinefunction(task.func) else self.run
        self.handler = Handler(
            function, retries=options.retries, retry_on=options.retry_on, **options.handler
        )
        # A return value that is not JSON fails the task, but work that is done must not be done again.
        self.would_repeat = options.retries > 0 and not self.handler.atomic

    def run(self, job: RunningJob) -> Any:
        if not (self.task.takes_context or hears_runs()):
            body = job.body
            value = self.task.func(*body["args"], **body["kwargs"])
            return None if value is None else self._to_json(job, value)
        result = results.from_record(self.task, job.data)
        signals.task_started.send_robust(**_about(result))
        try:
            value = self._to_json(job, self._call(job, result))
        except BaseException as error:
            if self._ends_with(job, result, error):
                with unlogged():
                    signals.task_finished.send_robust(**_about(result))
            raise
        if not job._settled:
            results.finish(result, TaskResultStatus.SUCCESSFUL, value)
            signals.task_finished.send_robust(**_about(result))
        return value

    async def arun(self, job: RunningJob) -> Any:
        if not (self.task.takes_context or hears_runs()):
            body = job.body
            value = await self.task.func(*body["args"], **body["kwargs"])
            return None if value is None else await self._ato_json(job, value)
        result = results.from_record(self.task, job.data)
        await signals.task_started.asend_robust(**_about(result))
        try:
            value = await self._ato_json(job, await self._call(job, result))
        except BaseException as error:
            if self._ends_with(job, result, error):
                with unlogged():
                    await signals.task_finished.asend_robust(**_about(result))
            raise
        if not job._settled:
            results.finish(result, TaskResultStatus.SUCCESSFUL, value)
            await signals.task_finished.asend_robust(**_about(result))
        return value

    def _call(self, job: RunningJob, result: AnyResult) -> Any:
        context = [TaskContext(task_result=result)] if self.task.takes_context else []
        return self.task.func(*context, *job.body["args"], **job.body["kwargs"])

    def _to_json(self, job: RunningJob, value: Any) -> Any:
        try:
            return normalize_json(value)
        except NOT_JSON as error:
            if not self.would_repeat:
                raise
            job.dead_letter(error)

    async def _ato_json(self, job: RunningJob, value: Any) -> Any:
        try:
            return normalize_json(value)
        except NOT_JSON as error:
            if not self.would_repeat:
                raise
            await job.adead_letter(error)

    def _ends_with(self, job: RunningJob, result: AnyResult, error: BaseException) -> bool:
        """Mark the result failed if this error is its last, and can be signalled from here."""
        # A receiver's writes would roll back with an atomic task's, and a cancel may be only a shutdown.
        if self.handler.atomic or job._settled or isinstance(error, CancelledError):
            return False
        action, outcome = failure(replace(self.handler, backoff=None), job._row, error)
        if action != "dead_letter":
            return False
        result.errors.append(results.to_error(outcome.error_type, outcome.error))
        results.finish(result, TaskResultStatus.FAILED)
        _signalled[job._address.using, job.id] = job
        return True


@receiver(job_dead)
def signal_other_deaths(job: Record, using: str, **kwargs: Any) -> None:
    """A task also finishes by a timeout, a crash or a cancel, where no code of its own gets to say so."""
    if not job.task or _signalled.pop((using, job.id), None) is not None or not hears_runs():
        return
    if task := registry.find(job.task):
        with unlogged():
            signals.task_finished.send_robust(**_about(results.from_record(task, job)))


def _about(result: AnyResult) -> dict[str, Any]:
    return {"sender": type(result.task.get_backend()), "task_result": result}
