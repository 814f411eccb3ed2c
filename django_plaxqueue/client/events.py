"""Sending an event to a workflow."""

from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.statements import Address
from django_plaxqueue.store.workflows import waits
from django_plaxqueue.values import bodies, scalars
from django_plaxqueue.values.result_ids import JobId


def send_event(job_id: JobId, name: str, payload: Any = None, *, using: str | None = None) -> bool:
    """Give a job the event that its wait_event(name) returns, as part of the caller's transaction.

    It may come before the wait. Returns False, and changes nothing, if the job is done or has had an event
    of that name.
    """
    name = scalars.key(name, "An event's name")
    text = bodies.encode(payload, conf.settings().max_body_bytes, "payload")
    using = write_alias(using)
    id = job_number(using, job_id)
    for primitive, queue in read.jobs(using, id=id).values_list("primitive_id", "queue"):
        return waits.send_event(Address(using, primitive, queue), id, name, text)
    raise read.no_job(id)


asend_event = twin(send_event)
