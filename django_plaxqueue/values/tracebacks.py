"""A one-line summary of a job's stored error."""

import re

from django_plaxqueue.values.records import CANCELLED, UNKNOWN_TASK, Record

LONGEST = 300


def class_name(error_type: str | None) -> str:
    return (error_type or "").rpartition(".")[2]


def summary(text: str | None, error_type: str | None) -> str:
    """The exception's own line, without its module. SQL, notes or the members of a group may follow it."""
    text, name = (text or "").strip(), class_name(error_type)
    if error_type and "." in error_type:
        # The lines of an exception group have a margin, and those of its members a wider one.
        own = re.findall(rf"^(?:  \| )?(?:[\w<>]+\.)*({re.escape(name)}(?::.*)?)$", text, re.MULTILINE)
        return str(own[-1] if own else name)[:LONGEST]
    return text.rpartition("\n")[2][:LONGEST]


def of_job(job: Record) -> str:
    """The error that explains a job's present state. One from before a replay, wait or success does not."""
    retrying = job.status == "ready" and job.error_type != CANCELLED and job.attempts and not job.waiting_for
    given_back = job.status == "ready" and job.error_type == UNKNOWN_TASK
    return summary(job.last_error, job.error_type) if job.status == "dead" or retrying or given_back else ""
