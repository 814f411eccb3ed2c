"""plaxqueue send-event, and a workflow's part of plaxqueue show"""

from argparse import Namespace

from django_plaxqueue.cli.console import Console, as_dict, as_json, as_text
from django_plaxqueue.cli.parsing import Commands, argument
from django_plaxqueue.client.events import send_event
from django_plaxqueue.store.workflows.timeline import StepInfo, Timeline
from django_plaxqueue.values import bodies

commands = Commands()


@commands.add(
    "send-event",
    argument("id", help="the id of a job, or of a task's result"),
    argument("name", help="the name that the workflow gives to wait_event()"),
    argument("payload", nargs="?", default="null", help="JSON, which wait_event() returns (default: null)"),
)
def send(console: Console, options: Namespace) -> None:
    """Send an event to a workflow. It may come before the wait."""
    payload = bodies.decode(options.payload, "payload")
    sent = send_event(options.id, options.name, payload, using=options.database)
    console.result({"sent": sent}, "Sent." if sent else "Not sent: the job is done, or has had that event.")


def show(console: Console, timeline: Timeline) -> None:
    """For a person. A script gets the timeline with the job's record."""
    if parent := timeline.parent:
        console.result(None, "", f"Child {parent.position} of job {parent.id}, at its step {parent.step}")
    if timeline.steps:
        console.result(
            None, "", *([f"After {timeline.earlier:,} earlier steps:"] if timeline.earlier else [])
        )
        rows = (as_dict(step) | {"step": step.name, "message": _detail(step)} for step in timeline.steps)
        console.table(rows, "step kind state started_at finished_at message", "")
    if timeline.events:
        console.result(None, "")
        rows = ({**as_dict(e), "event": e.name, "payload": as_json(e.payload)} for e in timeline.events)
        console.table(rows, "event sent_at payload", "")


def _detail(step: StepInfo) -> str | None:
    if step.children:
        ended = "" if step.ended is None else f"{step.ended:,} of "
        parts = [f"{ended}{step.children:,} children{' ended' if ended else ''}"]
        if step.child_ids:
            parts.append(f"jobs {as_text(step.child_ids)}")
        if step.failed:
            parts.append(f"{step.failed:,} failed: {as_text(step.failed_ids)}")
        return "; ".join(parts)
    if step.due_at and not step.finished_at:
        return f"until {as_text(step.due_at)}"
    return None if step.result is None else as_json(step.result)[:100]
