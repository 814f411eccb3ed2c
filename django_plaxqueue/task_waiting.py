"""wait_result(). It polls, since a notification for each finished job would slow down every worker."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from django_plaxqueue.client.twins import shared
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import connection_for, write_alias
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration

R = TypeVar("R")

#: Each pause is a tenth of the time waited so far, within these bounds in seconds.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.25


def wait_result(result: R, timeout: Duration | None = "30s") -> R:
    """Refresh a task's result until it has succeeded or failed, and return it. Raises TimeoutError."""
    poll = _poller(result, timeout)
    while (pause := poll()) is not None:
        time.sleep(pause)
    return result


async def await_result(result: R, timeout: Duration | None = "30s") -> R:
    """The async form of wait_result(). It holds no thread or connection of its own while it waits."""
    poll = _poller(result, timeout)
    while (pause := await shared(poll)) is not None:
        await asyncio.sleep(pause)
    return result


def _poller(result: Any, timeout: Duration | None) -> Callable[[], float | None]:
    """A function that refreshes the result and returns how long to pause, or None once it has finished."""
    if not hasattr(result, "is_finished"):
        raise InvalidArgument(f"result must be what enqueue() returned, not {scalars.show(result)}.")
    seconds = math.inf if timeout is None else durations.seconds(timeout, "timeout")
    start = time.monotonic()

    def poll() -> float | None:
        backend = result.task.get_backend()
        if backend.supports_get_result:  # The immediate backend does not, and has finished already.
            result.refresh()
        if result.is_finished:
            return None
        _require_progress(backend)
        waited = time.monotonic() - start
        if waited >= seconds:
            raise TimeoutError(f"Task {result.task.name} is still {result.status} after {timeout}.")
        return min(max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE, seconds - waited)

    return poll


def _require_progress(backend: Any) -> None:
    """Refuse a wait that could only time out."""
    if not backend.supports_get_result:
        raise InvalidArgument(
            f"{type(backend).__name__} cannot refresh a result, so there is no waiting for one."
        )
    if (
        hasattr(backend, "locator")
        and not connection_for(write_alias(backend.locator.using)).get_autocommit()
    ):
        raise RuntimeError(
            "wait_result() cannot wait inside a transaction: no worker sees a job until its enqueue commits. "
            "Call it outside atomic(), or mark the view with @transaction.non_atomic_requests. "
            "In a TestCase, call run_due() first."
        )
