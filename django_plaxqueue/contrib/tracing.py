"""What the tracing middleware share: a trace's headers in a job's meta, and the facts of a run."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django_plaxqueue.errors import BodyTooLarge
from django_plaxqueue.values import bodies
from django_plaxqueue.worker.job import RunningJob
from django_plaxqueue.worker.shared import State

#: The worker's own statements run in this unsampled trace, so their spans are dropped. A job that is sent
#: inside it starts a trace of its own.
UNSAMPLED_TRACE, UNSAMPLED_SPAN = "f" * 32, "f" * 16


def attach(meta: dict[str, Any], key: str, headers: Mapping[str, str | None]) -> None:
    """Add as much of the headers as fits. Baggage comes from outside, and must not make a send fail."""
    given = {name: value for name, value in headers.items() if value}
    for chosen in (given, {name: value for name, value in given.items() if name != "baggage"}):
        with suppress(BodyTooLarge):
            if chosen:
                bodies.encode_meta(meta | {key: chosen})
                meta[key] = chosen
            return


def headers_of(meta: Mapping[str, Any], key: str) -> dict[str, str]:
    """The trace's headers. They are checked, since a sender can put anything in a job's meta."""
    found = meta.get(key)
    return (
        {n: value for n, value in found.items() if isinstance(value, str)} if isinstance(found, dict) else {}
    )


def attributes(job: RunningJob) -> dict[str, str]:
    """By OpenTelemetry's conventions for messaging, which Sentry follows too."""
    return {
        "messaging.system": "plaxqueue",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.queue,
        "messaging.message.id": str(job.id),
    }


def must_flush(job: RunningJob) -> bool:
    """After a failure: whether the process may be killed before a background thread sends its reports."""
    return job.this_attempt.runs_on is State.ISOLATED
