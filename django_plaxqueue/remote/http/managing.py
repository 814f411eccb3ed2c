"""Routes that look at a queue, change its jobs and control its flow."""

from dataclasses import dataclass
from typing import Annotated, Any

from ninja import Query
from pydantic import Field

from django_plaxqueue.errors import Forbidden
from django_plaxqueue.remote import events, inputs
from django_plaxqueue.remote.http.api import QUEUE, Call, route
from django_plaxqueue.remote.outputs import Empty, JobRecord, SentJob, shown, shown_page
from django_plaxqueue.store.jobs.limits import QueueSettings
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import ArchivedRecord, Page

JOB = QUEUE + "/jobs/{job_id}"


class Requeue(inputs.Input):
    body: Any = None
    """A corrected body. Leave it out to keep the old one."""


class Purge(inputs.Input):
    status: inputs.Finished
    older_than: inputs.DurationWithUnit | None = None
    """Only jobs that finished at least this long ago, such as '7d'."""
    tenant: inputs.Key = None
    """Only this tenant's jobs."""


class RequeueMany(Purge):
    ids: Annotated[list[inputs.JobId], Field(max_length=scalars.MAX_BATCH, fail_fast=True)] | None = None
    """Only these jobs."""
    spread: inputs.DurationWithUnit | None = None
    """Make them due at random times over this span, and not all at once."""


@dataclass
class Count:
    """`visible` jobs are due, or have an expired lease. `in_flight` ones have a live lease."""

    visible: int
    in_flight: int


@dataclass
class Changed:
    """How many jobs."""

    count: int


SAME_BODY, UNTIL_RELEASED, WHOLE_QUEUE = Requeue(), inputs.Hold(), inputs.OfTenant()


@route("GET", f"{QUEUE}/count", "read", Count)
def count(call: Call) -> Count:
    """How many jobs a receive could get now, and how many are leased."""
    return Count(*call.queue.count())


@route("GET", f"{QUEUE}/jobs", "read", Page[JobRecord])
def list_jobs(call: Call, listing: Query[inputs.JobListing]) -> Page[JobRecord]:
    """Ready jobs in the order of delivery, done or dead ones as they finished, any others by id."""
    return shown_page(call.queue.jobs(**vars(listing)))


@route("GET", JOB, "read", JobRecord)
def get_job(call: Call, job_id: inputs.JobIdInUrl) -> JobRecord:
    """A job's record, with its result, errors and progress."""
    return shown(call.queue.get(job_id))


@route("DELETE", JOB, "manage")
def discard(call: Call, job_id: inputs.JobIdInUrl) -> None:
    """Remove a job that is not leased."""
    call.queue.discard(job_id)


@route("POST", f"{JOB}/requeue", "manage", Empty, 409)
def requeue(call: Call, job_id: inputs.JobIdInUrl, data: Requeue = SAME_BODY) -> None:
    """Make a done or dead job ready again, with its attempts reset."""
    queue, changes = call.queue, data.given()
    if changes and queue.get(job_id).task:
        raise Forbidden("A task's body holds the arguments of the site's own code. A token cannot change it.")
    queue.requeue(job_id, **changes)


@route("POST", f"{JOB}/cancel", "manage")
def cancel(call: Call, job_id: inputs.JobIdInUrl) -> None:
    """Make a ready or leased job dead. A worker that is running it stops it."""
    call.queue.cancel(job_id)


@route("POST", f"{JOB}/events", "send", events.SentEvent)
def send_event(call: Call, job_id: inputs.JobIdInUrl, data: events.Event) -> events.SentEvent:
    """Give a workflow an event, before or during its wait. A task is named by its result's id."""
    return events.send(call.queue, job_id, data)


@route("POST", f"{QUEUE}/requeue", "manage", Changed, slow=True)
def requeue_many(call: Call, data: RequeueMany) -> Changed:
    """Make done or dead jobs ready again. One whose dedupe_key another job holds stays as it is."""
    jobs = call.queue.select(data.status, older_than=data.older_than, ids=data.ids, tenant=data.tenant)
    return Changed(jobs.requeue(data.spread))


@route("POST", f"{QUEUE}/purge", "manage", Changed, slow=True)
def purge(call: Call, data: Purge) -> Changed:
    """Remove done or dead jobs."""
    return Changed(call.queue.purge(**vars(data)))


@route("GET", f"{QUEUE}/archived", "read", Page[ArchivedRecord])
def list_archived(call: Call, paging: Query[inputs.Paging]) -> Page[ArchivedRecord]:
    """The queue's archive, oldest first."""
    return call.queue.archived(**vars(paging))


@route("POST", QUEUE + "/archived/{archived_id}/replay", "manage", SentJob, 423)
def replay_archived(call: Call, archived_id: int) -> SentJob:
    """Send an archived job again as a new one, without keys. The archive keeps its row."""
    return SentJob(*call.queue.replay_archived(archived_id))


@route("POST", f"{QUEUE}/hold", "manage")
def hold(call: Call, data: inputs.Hold = UNTIL_RELEASED) -> None:
    """Deliver nothing. Sends are still accepted, and a longer hold that is in force stays so."""
    call.queue.hold(data.duration, tenant=data.tenant)


@route("POST", f"{QUEUE}/release", "manage")
def release(call: Call, data: inputs.OfTenant = WHOLE_QUEUE) -> None:
    """End a hold."""
    call.queue.release(tenant=data.tenant)


@route("GET", f"{QUEUE}/settings", "read", QueueSettings)
def get_settings(call: Call, of: Query[inputs.TenantInUrl]) -> QueueSettings:
    """The hold and the limits that are in force."""
    return call.queue.settings(tenant=of.tenant)


@route("PATCH", f"{QUEUE}/settings", "manage", QueueSettings)
def configure(call: Call, data: inputs.Configure) -> QueueSettings:
    """Change how many jobs are delivered at once, and how many in a span of time."""
    queue = call.queue
    queue.configure(**data.given())
    return queue.settings(tenant=data.tenant)
