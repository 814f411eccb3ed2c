"""How the admin draws a workflow's steps."""

import time
from typing import Any

from django import template
from django.utils.translation import gettext_lazy as _

from django_plaxqueue.masking import MASK, SENSITIVE, redact
from django_plaxqueue.store.workflows.timeline import StepInfo, Timeline
from django_plaxqueue.values.records import Record

register = template.Library()

KINDS = {
    "step": _("Step"),
    "each": _("Loop"),
    "sleep": _("Sleep"),
    "event": _("Event"),
    "children": _("Children"),
}
#: Each state's label, and the style of its badge and bar.
STATES = {
    "done": (_("Done"), "done"),
    "failed": (_("Failed"), "dead"),
    "timed out": (_("Timed out"), "notice"),
    "waiting": (_("Waiting"), "waiting"),
    "unfinished": (_("Unfinished"), "ready"),
}
#: In percent of the timeline, so that a quick step can still be seen.
NARROWEST = 1.5


@register.filter
def drawn(timeline: Timeline, job: Record) -> list[dict[str, Any]]:
    """Each step with its labels, its length in seconds, and its bar in percent."""
    now = job.completed_at.timestamp() if job.completed_at else time.time()

    def span(step: StepInfo) -> tuple[float, float]:
        start = step.started_at.timestamp()
        return start, max(step.finished_at.timestamp() if step.finished_at else now, start)

    spans = [span(step) for step in timeline.steps]
    first = spans[0][0]
    scale = (100 - NARROWEST) / max(max(end for _start, end in spans) - first, 0.001)
    return [
        {
            "step": step,
            "kind": KINDS[step.kind],
            "label": STATES[step.state][0],
            "tone": STATES[step.state][1],
            "seconds": end - start,
            # As text, which no locale writes with a comma.
            "x": f"{(start - first) * scale:.1f}%",
            "width": f"{(end - start) * scale + NARROWEST:.1f}%",
            "progress": {"done": step.ended, "total": step.children},
        }
        for step, (start, end) in zip(timeline.steps, spans, strict=True)
    ]


@register.filter
def redacted_as(value: Any, name: str) -> Any:
    """The name of a step or an event stands for its value, as a key does in a body."""
    return MASK if SENSITIVE.search(name) else redact(value)
