"""Events from HTTP and MCP callers."""

from dataclasses import dataclass
from typing import Any

from django_plaxqueue.client.events import send_event
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.remote import inputs
from django_plaxqueue.values.result_ids import JobId


class Event(inputs.Input):
    name: str
    """The name that the workflow gives to wait_event()."""
    payload: Any = None
    """Any JSON value. wait_event() returns it."""


@dataclass
class SentEvent:
    """`sent` is false if the job is done, or has had an event of that name."""

    sent: bool


def send(queue: Queue, job_id: JobId, event: Event) -> SentEvent:
    job = queue.get(job_id)
    # A number can be guessed. Without this, a caller that may only send could send an event to any task.
    if job.result_id not in (None, str(job_id)):
        raise InvalidArgument("To send an event to a task, give its result's id in place of its number.")
    return SentEvent(send_event(job.id, event.name, event.payload, using=queue.locator.using))
