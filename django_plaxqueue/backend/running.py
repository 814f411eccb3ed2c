"""Tasks as the worker's handlers, with the framework's signals around them."""

from asyncio import CancelledError
from collections.abc import Collection
from typing import Any

from django.dispatch import receiver

from django_plaxqueue.backend import registry, results
from django_plaxqueue.backend.calling import caller_for
from django_plaxqueue.backend.framework import AnyResult, AnyTask, TaskResultStatus, signals
from django_plaxqueue.backend.listeners import hears_runs, unlogged
from django_plaxqueue.backend.options import options_of
from django_plaxqueue.client.settling import describe
from django_plaxqueue.signals import job_dead
from django_plaxqueue.values.records import Record
from django_plaxqueue.worker.completer import was_reported
from django_plaxqueue.worker.handlers import Handler
from django_plaxqueue.worker.job import RunningJob

NOT_JSON = (TypeError, ValueError, RecursionError)
_SIGNAL = "task_finished"


class Tasks:
    """The worker's TaskSource."""

    def __init__(self, queues: Collection[str]) -> None:
        self.queues = queues
        self.loaded: dict[str, Handler] = {}

    def handler(self, name: str) -> Handler | None:
        if name not in self.loaded and (task := registry.find(name)):
            self.loaded[name] = Runner(task).handler
        return self.loaded.get(name)


class Runner:
    """Runs one task's jobs. A receiver that raises is logged, and changes no outcome."""

    def __init__(self, task: AnyTask) -> None:
        self.task, self.caller, options = task, caller_for(task), options_of(task)
        function = self.arun if self.caller.is_async else self.run
        self.handler = Handler(
            function, retries=options.retries, retry_on=options.retry_on, **options.handler
        )
        # A return value that is not JSON fails the task. If a retry would repeat its work, it goes dead.
        self.would_repeat = options.retries > 0 and not self.handler.atomic

    def run(self, job: RunningJob) -> Any:
        if not (self.caller.needs_result or hears_runs()):
            value = self.caller.call(job.body)
            return None if value is None else self._to_json(job, value)
        result = results.from_record(self.task, job.data)
        signals.task_started.send_robust(**_signal_arguments(result))
        try:
            value = self._to_json(job, self.caller.call(job.body, result))
        except BaseException as error:
            if self._fails_for_good(job, result, error):
                with unlogged():
                    signals.task_finished.send_robust(**_signal_arguments(result))
            raise
        if not job.this_attempt.settled:
            results.finish(result, TaskResultStatus.SUCCESSFUL, value)
            signals.task_finished.send_robust(**_signal_arguments(result))
        return value

    async def arun(self, job: RunningJob) -> Any:
        if not (self.caller.needs_result or hears_runs()):
            value = await self.caller.call(job.body)
            return None if value is None else await self._ato_json(job, value)
        result = results.from_record(self.task, job.data)
        await signals.task_started.asend_robust(**_signal_arguments(result))
        try:
            value = await self._ato_json(job, await self.caller.call(job.body, result))
        except BaseException as error:
            if self._fails_for_good(job, result, error):
                with unlogged():
                    await signals.task_finished.asend_robust(**_signal_arguments(result))
            raise
        if not job.this_attempt.settled:
            results.finish(result, TaskResultStatus.SUCCESSFUL, value)
            await signals.task_finished.asend_robust(**_signal_arguments(result))
        return value

    def _to_json(self, job: RunningJob, value: Any) -> Any:
        try:
            return self.caller.encode_result(value)
        except NOT_JSON as error:
            if not self.would_repeat:
                raise
            job.dead_letter(error)

    async def _ato_json(self, job: RunningJob, value: Any) -> Any:
        try:
            return self.caller.encode_result(value)
        except NOT_JSON as error:
            if not self.would_repeat:
                raise
            await job.adead_letter(error)

    def _fails_for_good(self, job: RunningJob, result: AnyResult, error: BaseException) -> bool:
        """If this error kills the task and task_finished can be sent from here, mark the result failed."""
        attempt = job.this_attempt
        # A receiver's writes would roll back with an atomic task's, and a cancel is reported by its sender.
        if self.handler.atomic or isinstance(error, CancelledError) or not attempt.dies_of(error):
            return False
        described = describe(error)
        result.errors.append(results.to_error(described["error_type"], described["error"]))
        results.finish(result, TaskResultStatus.FAILED)
        attempt.mark_reported(_SIGNAL)
        return True


@receiver(job_dead)
def signal_other_deaths(job: Record, using: str, **kwargs: Any) -> None:
    """Send task_finished for a task that was killed, cancelled or crashed, and so could not send it."""
    if not job.task or was_reported(job.id, _SIGNAL) or not hears_runs():
        return
    if task := registry.find(job.task):
        with unlogged():
            signals.task_finished.send_robust(**_signal_arguments(results.from_record(task, job)))


def _signal_arguments(result: AnyResult) -> dict[str, Any]:
    return {"sender": type(result.task.get_backend()), "task_result": result}
