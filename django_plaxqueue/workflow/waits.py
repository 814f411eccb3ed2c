"""sleep() and wait_event()."""

import json
from datetime import datetime
from typing import Any

from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.workflows import waits
from django_plaxqueue.store.workflows.waits import Wait
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.workflow.context import current, overlap, step_name


def sleep(name: str, duration: Duration | datetime) -> None:
    """Wait for a duration, counted from the first run that gets here, or until a time."""
    wait = _wait(Wait(step_name(name), "sleep"), duration, "duration")
    if (context := current()) is None:
        return
    stored = context.begin(wait.name, "sleep")
    if stored is None or not (stored.finished or stored.is_due):
        context.wait(wait)
    if not stored.finished:
        context.save(context.to_save(wait.name, "sleep"))


def wait_event(name: str, timeout: Duration | datetime | None = None) -> Any:
    """Return the payload that send_event() gave this job under this name, or raise TimeoutError."""
    wait = Wait(name := step_name(name), "event")
    if timeout is not None:
        wait = _wait(wait, timeout, "timeout")
    if (context := current()) is None:
        if timeout is None:
            raise InvalidArgument(f"Outside a job no event can come, so the wait for {name!r} would not end.")
        payload = None
    elif (stored := context.begin(name, "event")) and stored.finished:
        payload = None if stored.failed else stored.result
    else:
        payload, is_due = waits.read_event(context.address, context.attempt.id, name)
        if payload is None and not is_due:
            context.wait(wait)
        context.save(context.to_save(name, "event", payload or "null", failed=int(payload is None)))
    if payload is None:
        raise TimeoutError(f"The event {name!r} did not come in time.")
    return json.loads(payload)


async def asleep(name: str, duration: Duration | datetime) -> None:
    """As sleep()."""
    async with overlap().wait():
        await twin(sleep)(name, duration)


async def await_event(name: str, timeout: Duration | datetime | None = None) -> Any:
    """As wait_event()."""
    async with overlap().wait():
        return await twin(wait_event)(name, timeout)


def _wait(wait: Wait, limit: Duration | datetime, what: str) -> Wait:
    if isinstance(limit, datetime):
        return wait._replace(until=scalars.instant(limit, what))
    return wait._replace(seconds=durations.seconds(limit, what))
