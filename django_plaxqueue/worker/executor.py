"""One run of a handler, from its call to its outcome. Threads, isolated processes and drain() share it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from time import monotonic
from types import FrameType
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async

from django_plaxqueue.client.settling import encode_result
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.store.jobs.settle import Outcome
from django_plaxqueue.values import tenants
from django_plaxqueue.values.records import UNKNOWN_TASK
from django_plaxqueue.values.scalars import storable
from django_plaxqueue.worker import middleware, reporting, timeouts
from django_plaxqueue.worker.atomic import RolledBack, run_atomically
from django_plaxqueue.worker.attempt import Attempt, Run, is_unwanted
from django_plaxqueue.worker.failures import failure, is_suspension, timed_out
from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.handlers import Handler, TaskSource
from django_plaxqueue.worker.job import RunningJob, running, runs_alone
from django_plaxqueue.worker.progress import ProgressWriter
from django_plaxqueue.worker.shared import State

#: How long a task that this worker does not know stays out of its way.
UNKNOWN_DELAY = 10.0
_OWN_MODULES = ("django_plaxqueue.worker.", "django_plaxqueue.backend.")
_TENANT = AT["tenant"]
_NOTHING = nullcontext()


class Executor:
    """Each of its runs leaves every attempt ended, whatever the handler does."""

    def __init__(self, tasks: TaskSource | None, on_error: Callable[[BaseException], None] | None = None):
        self.progress = ProgressWriter()
        self._tasks, self._on_error = tasks, on_error
        self._around = middleware.wrappers()

    def load_task(self, attempt: Attempt, state: State = State.ON_THREAD) -> bool:
        """Give an attempt its task's handler, or else end it, for a worker with newer code to run."""
        name = attempt.row[AT["task"]]
        with attempt.loading(state):
            handler = self._tasks.handler(name) if self._tasks else None
        if handler:
            attempt.assign(handler)
            return True
        error = storable(f"No task is declared as {name!r}. Is this worker's code out of date?")
        extra = {"task": name, "queue": attempt.route.address.queue}
        reporting.warn_now_and_then("%s Its jobs are given back.", error, key=name, extra=extra)
        fields: dict[str, Any] = {"delay": UNKNOWN_DELAY, "error": error, "error_type": UNKNOWN_TASK}
        attempt.end("snooze", Outcome(attempt.id, attempt.token, **fields))
        return False

    def run_here(
        self,
        run: Run,
        connections: HandlerConnections,
        finish: Callable[[], None],
        on_timeout: Callable[[FrameType | None], None] = lambda frame: None,
    ) -> None:
        """Run a handler of either kind in the calling thread, with its timeout if that can be raised."""
        handler = run[0].handler
        runs_alone.set(True)
        if handler.is_async:
            async_to_sync(self._run_cancellable)(run)
            try:
                finish()
            except Exception as error:
                self._fail(run, error, monotonic())
        elif handler.timeout and timeouts.can_raise():
            self.run_sync(run, finish, timeouts.time_limit(handler, connections, on_timeout))
        else:
            self.run_sync(run, finish)

    def run_sync(
        self, run: Run, finish: Callable[[], None], time_limit: AbstractContextManager[None] | None = None
    ) -> None:
        """`finish` raises if the handler left a transaction open."""
        handler, started = run[0].handler, monotonic()
        jobs = self._start(run, started)
        try:
            try:
                if handler.codec and not (run := self._decoded(jobs)):
                    return
                running.set(jobs[0])
                # Setting a context variable is slow beside a quick job, so only where the tenant differs.
                if run[0].row[_TENANT] != tenants.inherited.get() or handler.batch:
                    tenants.inherited.set(_tenant(run))
                if handler.atomic or time_limit or self._around:
                    result = self._call_wrapped(run, jobs, time_limit)
                else:
                    result = _call(handler, jobs)
            finally:
                finish()
        except RolledBack:
            for attempt in run:
                attempt.give_back()
        except BaseException as error:
            if jobs and jobs[0].workflow:
                jobs[0].workflow.failed()
            self._fail(run, error, started)
        else:
            if not handler.atomic:
                _succeed(run, result, started)

    async def run_async(
        self, run: Run, on_stop: Callable[[RunningJob], Awaitable[None]] | None = None
    ) -> None:
        """`on_stop` is awaited when a run is timed out or cancelled, before it counts as ended."""
        handler, started = run[0].handler, monotonic()
        jobs = self._start(run, started)
        if handler.codec and not (run := self._decoded(jobs)):
            return
        argument, previous = list(jobs) if handler.batch else jobs[0], running.set(jobs[0])
        inherited = None
        if run[0].row[_TENANT] != tenants.inherited.get() or handler.batch:
            inherited = tenants.inherited.set(_tenant(run))
        try:
            if handler.timeout or self._around:
                with self._middleware(jobs[0]):
                    result = await _await_in_time(handler, argument)
            else:
                result = await handler.function(argument)
        except BaseException as error:
            if on_stop and (run[0].revoked or run[0].has_timed_out(monotonic())):
                await on_stop(jobs[0])
            if jobs[0].workflow and jobs[0].workflow.loop_keys:
                with suppress(asyncio.CancelledError, TimeoutError):
                    await sync_to_async(jobs[0].workflow.failed)()
            self._fail(run, error, started)
        else:
            _succeed(run, result, started)
        finally:
            running.reset(previous)
            if inherited:
                tenants.inherited.reset(inherited)

    async def _run_cancellable(self, run: Run) -> None:
        task = asyncio.ensure_future(self.run_async(run))
        while not (await asyncio.wait([task], timeout=0.1))[0]:
            if is_unwanted(run) and not task.cancelling():
                task.cancel()
        if not task.cancelled():  # A handler may have cancelled it as it returned.
            task.result()

    def _start(self, run: Run, now: float) -> list[RunningJob]:
        jobs = []
        for attempt in run:
            attempt.start(now)
            jobs.append(RunningJob(attempt, self.progress))
        return jobs

    def _call_wrapped(
        self, run: Run, jobs: list[RunningJob], time_limit: AbstractContextManager[None] | None
    ) -> Any:
        handler = run[0].handler

        def call() -> Any:
            # Around the handler alone: a timeout during the commit would leave its outcome unknown.
            with time_limit or _NOTHING:
                return _call(handler, jobs)

        with self._middleware(jobs[0]) if self._around else _NOTHING:
            return run_atomically(run, call, self.progress) if handler.atomic else call()

    @contextmanager
    def _middleware(self, job: RunningJob) -> Iterator[None]:
        """Middleware sees a handler's exception but cannot swallow it: the job would pass for done."""
        raised = None
        with ExitStack() as stack:
            for around in self._around:
                stack.enter_context(around(job))
            try:
                yield
            except BaseException as error:
                raised = error
                if not is_suspension(error):  # To middleware, a run that ends at a wait has gone well.
                    raise
        if raised:
            raise raised

    def _decoded(self, jobs: list[RunningJob]) -> Run:
        """Fail each job whose body will not decode, and take it off the list. Return the rest."""
        for job in list(jobs):
            if (error := job._decoding_error()) is not None:
                jobs.remove(job)
                self._fail((job.this_attempt,), error, monotonic())
        return tuple(job.this_attempt for job in jobs)

    def _fail(self, run: Run, error: BaseException, started: float) -> None:
        _trim_traceback(error)
        for attempt in run:
            action, outcome = failure(attempt.route.address.using, attempt.handler, attempt.row, error)
            outcome.seconds = monotonic() - started
            attempt.end(action, outcome)
        if self._on_error and not is_suspension(error):
            self._on_error(error)


def _tenant(run: Run) -> str | None:
    """What the run sends is this tenant's. A batch has one only if all of its jobs do."""
    found = {attempt.row[_TENANT] for attempt in run}
    return found.pop() if len(found) == 1 else None


def _call(handler: Handler, jobs: list[RunningJob]) -> Any:
    result = handler.function(list(jobs) if handler.batch else jobs[0])
    if result is not None and inspect.iscoroutine(result):
        result.close()
        raise TypeError("The handler returned a coroutine, so its work never ran. Declare it with async def.")
    return result


async def _await_in_time(handler: Handler, argument: Any) -> Any:
    try:
        async with asyncio.timeout(handler.timeout) as limit:
            return await handler.function(argument)
    except TimeoutError as error:
        if limit.expired():
            raise timed_out(handler) from error.__cause__
        raise


def _succeed(run: Run, result: Any, started: float) -> None:
    text, seconds = None if result is None else encode_result(result), monotonic() - started
    for attempt in run:
        attempt.succeed(seconds, text)


def _trim_traceback(error: BaseException) -> None:
    """Start it at the site's code. Our frames above that say nothing, and are slow to format."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_OWN_MODULES):
        frames = frames.tb_next
    BaseException.with_traceback(error, frames or error.__traceback__)
