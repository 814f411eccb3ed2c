"""One run of a handler, from its call to its outcome. The worker and drain() share it."""

import asyncio
import inspect
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from time import monotonic
from typing import Any

from asgiref.sync import sync_to_async

from django_plaxqueue.client.job import ID, TOKEN
from django_plaxqueue.client.settling import describe, encode_result
from django_plaxqueue.store.jobs.claim import AT, Row
from django_plaxqueue.store.jobs.settle import Action, Outcome
from django_plaxqueue.values import durations
from django_plaxqueue.worker.atomic import NotTheHandlersFault, run_atomically
from django_plaxqueue.worker.board import ENDED, SUCCEEDED, WAITING
from django_plaxqueue.worker.desk import Desk, Jobs
from django_plaxqueue.worker.handlers import ON_SUCCESS, Handler
from django_plaxqueue.worker.hygiene import Hygiene
from django_plaxqueue.worker.job import running

logger = logging.getLogger("django_plaxqueue")

#: An async handler is cancelled at its timeout. If it runs this much longer, it is killed.
ASYNC_MARGIN = 2.0
_RUNNERS = ("django_plaxqueue.worker.", "django_plaxqueue.backend.")


def run_sync(desk: Desk, handler: Handler, jobs: Jobs, check: Callable[[], None]) -> None:
    """`check` raises if the handler left a transaction open."""
    started = _start(desk, jobs, handler.timeout)
    running.set(jobs[0])
    try:
        try:
            if handler.codec and not (jobs := _decoded(desk, handler, jobs)):
                return
            if handler.atomic:
                with _middleware(desk, jobs):
                    run_atomically(desk, handler, jobs, partial(_call, handler, jobs))
            elif desk.around:
                with _middleware(desk, jobs):
                    result = _call(handler, jobs)
            else:
                result = _call(handler, jobs)
        finally:
            check()
    except NotTheHandlersFault:
        for job in jobs:
            desk.board.state[job._slot] = WAITING
        desk.give_back([(handler, jobs)])
    except BaseException as error:
        _fail(desk, handler, jobs, error, started)
        if isinstance(error, KeyboardInterrupt) and desk.patient:
            raise
    else:
        if handler.atomic:
            for job in jobs:
                desk.board.state[job._slot] = ENDED
                desk.end(job, None)
        else:
            _succeed(desk, handler, jobs, result, started)


async def run_async(desk: Desk, handler: Handler, jobs: Jobs, hygiene: Hygiene) -> None:
    started = _start(desk, jobs, handler.timeout and handler.timeout + ASYNC_MARGIN)
    token = running.set(jobs[0])
    try:
        if handler.codec and not (jobs := _decoded(desk, handler, jobs)):
            return
        argument = list(jobs) if handler.batch else jobs[0]
        try:
            if desk.around or handler.timeout:
                with _middleware(desk, jobs):
                    result = await _in_time(handler, argument)
            else:
                result = await handler.function(argument)
        finally:
            # Left open, it would swallow the writes of every later async job.
            if hygiene.in_transaction():
                await sync_to_async(hygiene.after)()
    except BaseException as error:
        _fail(desk, handler, jobs, error, started)
    else:
        _succeed(desk, handler, jobs, result, started)
    finally:
        running.reset(token)


def timed_out(handler: Handler | None) -> TimeoutError:
    return TimeoutError(f"The job ran past its timeout{f' of {handler.timeout:g}s' if handler else ''}.")


def failure(handler: Handler | None, row: Row, error: BaseException) -> tuple[Action, Outcome]:
    """What becomes of a job whose run raised."""
    outcome = Outcome(row[ID], row[TOKEN], **describe(error))
    attempts, most = row[AT["attempts"]], row[AT["max_attempts"]]
    if most is not None and attempts >= most:
        return "dead_letter", outcome
    if handler is None:
        return "retry", outcome
    if not isinstance(error, handler.retry_on) or (
        handler.retries is not None and attempts - row[AT["lost"]] > handler.retries
    ):
        return "dead_letter", outcome
    if handler.backoff:
        try:
            outcome.delay = durations.with_unit(handler.backoff(attempts), "The delay from backoff")
        except Exception:
            logger.exception("The backoff of job %s failed, so it gets the default one.", outcome.id)
    return "retry", outcome


def _start(desk: Desk, jobs: Jobs, timeout: float | None) -> float:
    now = monotonic()
    for job in jobs:
        desk.board.state[job._slot] = now + timeout if timeout else math.inf
    return now


def _call(handler: Handler, jobs: Jobs) -> Any:
    result = handler.function(list(jobs) if handler.batch else jobs[0])
    if result is not None and inspect.iscoroutine(result):
        result.close()
        raise TypeError("The handler returned a coroutine, so its work never ran. Declare it with async def.")
    return result


async def _in_time(handler: Handler, argument: Any) -> Any:
    try:
        async with asyncio.timeout(handler.timeout) as limit:
            return await handler.function(argument)
    except TimeoutError as error:
        if limit.expired():
            raise timed_out(handler) from error.__cause__
        raise


def _decoded(desk: Desk, handler: Handler, jobs: Jobs) -> Jobs:
    """A body that will not decode fails that job alone."""
    good = []
    for job in jobs:
        if (error := job._decoding_error()) is None:
            good.append(job)
        else:
            _fail(desk, handler, (job,), error, monotonic())
    return tuple(good)


@contextmanager
def _middleware(desk: Desk, jobs: Jobs) -> Iterator[None]:
    """Middleware sees a handler's exception but cannot swallow it: the job would pass for done."""
    raised = None
    with ExitStack() as stack:
        for around in desk.around:
            stack.enter_context(around(jobs[0]))
        try:
            yield
        except BaseException as error:
            raised = error
            raise
    if raised:
        raise raised


def _succeed(desk: Desk, handler: Handler, jobs: Jobs, result: Any, started: float) -> None:
    action, seconds = ON_SUCCESS[handler.on_success], monotonic() - started
    text = None if result is None else encode_result(result)
    state = SUCCEEDED if text is None else ENDED
    for job in jobs:
        desk.board.state[job._slot] = state
        desk.endings.append((job, action, Outcome(job._row[ID], job._row[TOKEN], seconds, text)))
    desk.bell.ring()


def _trim(error: BaseException) -> None:
    """Start the traceback at the site's code. Our frames above it say nothing, and are slow to format."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_RUNNERS):
        frames = frames.tb_next
    BaseException.with_traceback(error, frames or error.__traceback__)


def _fail(desk: Desk, handler: Handler, jobs: Jobs, error: BaseException, started: float) -> None:
    _trim(error)
    for job in jobs:
        desk.board.state[job._slot] = ENDED
        action, outcome = failure(handler, job._row, error)
        outcome.seconds = monotonic() - started
        desk.end(job, action, outcome)
