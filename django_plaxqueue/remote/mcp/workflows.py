"""The tool that sends an event to a workflow."""

from django_plaxqueue.remote import events, inputs
from django_plaxqueue.remote.access import Access
from django_plaxqueue.remote.events import Event, SentEvent
from django_plaxqueue.remote.mcp.tools import InQueue, tool


class SendEvent(Event, InQueue):
    job_id: inputs.JobId
    """The job's result_id from queue_jobs, or its id if it has none."""


@tool("Send an event to a workflow", idempotent_hint=True)
def queue_send_event(access: Access, given: SendEvent) -> SentEvent:
    """Give a job the event that it waits for, or will. Its waiting_for in queue_jobs is the event's name.

    Only the first event of a name counts.
    """
    return events.send(given.find_queue(access), given.job_id, given)
