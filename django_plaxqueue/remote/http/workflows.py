"""The route that sends an event to a workflow."""

from django_plaxqueue.remote import events, inputs
from django_plaxqueue.remote.events import Event, SentEvent
from django_plaxqueue.remote.http.api import Call, route
from django_plaxqueue.remote.http.managing import JOB


@route("POST", f"{JOB}/events", "send", SentEvent)
def send_event(call: Call, job_id: inputs.JobIdInUrl, data: Event) -> SentEvent:
    """Give a workflow an event, before or during its wait. A task is named by its result's id."""
    return events.send(call.queue, job_id, data)
