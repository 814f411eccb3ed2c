"""Routes that send, receive and settle jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from django_plaxqueue import Message, acting_as, conf
from django_plaxqueue.client.receiving import Jobs
from django_plaxqueue.client.twins import shared
from django_plaxqueue.remote import inputs
from django_plaxqueue.remote.http.api import QUEUE, Call, Later, View, route
from django_plaxqueue.remote.http.polling import long_poll
from django_plaxqueue.remote.outputs import DeliveredJob, Empty, Items, SentJob, delivered
from django_plaxqueue.values import scalars

RECEIVE_DEFAULTS, TAKE_DEFAULTS = inputs.Receive(), inputs.Take()


class SendBatch(inputs.Input):
    messages: Annotated[list[inputs.Send], Field(max_length=scalars.MAX_BATCH, fail_fast=True)]


class WithReceipt(inputs.Input):
    receipt: str
    """From the receive that leased the job."""


class Ack(WithReceipt, inputs.AckOptions):
    pass


class Retry(WithReceipt, inputs.RetryOptions):
    pass


class DeadLetter(WithReceipt, inputs.DeadLetterOptions):
    pass


class Heartbeat(WithReceipt, inputs.HeartbeatOptions):
    pass


class Snooze(WithReceipt):
    delay: inputs.Duration


class Progress(WithReceipt):
    done: int | float
    total: int | float | None = None
    message: str | None = None


class AckBatch(inputs.Input):
    receipts: Annotated[list[str], Field(max_length=scalars.MAX_BATCH, fail_fast=True)]


@dataclass
class LeasedJob(DeliveredJob):
    receipt: str


@dataclass
class Refused:
    """The receipts that were not live."""

    refused: list[str]


def _settling(name: str) -> Callable[[View], View]:
    return route("POST", f"{QUEUE}/{name}", "consume", Empty, 409, 410)


@route("POST", f"{QUEUE}/send", "send", SentJob, 423)
def send(call: Call, data: inputs.Send) -> SentJob:
    """Add a job."""
    return SentJob(*call.queue.send(**vars(data)))


@route("POST", f"{QUEUE}/send-batch", "send", Items[SentJob], 423)
def send_batch(call: Call, data: SendBatch) -> Items[SentJob]:
    """Add all of the messages or none. There is one result for each, in order."""
    results = call.queue.send_batch([Message(**vars(message)) for message in data.messages])
    return Items([SentJob(*sent) for sent in results])


@route("POST", f"{QUEUE}/receive", "consume", Items[LeasedJob], 423)
def receive(call: Call, data: inputs.Receive = RECEIVE_DEFAULTS) -> Items[LeasedJob] | Later:
    """Lease due jobs, perhaps after waiting for some. Settle each with its receipt."""
    queue, longest = call.queue, data.checked_wait()

    def leased(jobs: Jobs) -> Items[LeasedJob]:
        return Items([LeasedJob(**delivered(job), receipt=job.receipt) for job in jobs])

    async def wait() -> Items[LeasedJob]:
        return leased(await long_poll(call, queue, data.max, data.lease, longest))

    jobs = queue.receive(data.max, data.lease)
    return leased(jobs) if jobs or not longest else Later(wait)


@route("POST", f"{QUEUE}/take", "consume", Items[DeliveredJob], 423)
def take(call: Call, data: inputs.Take = TAKE_DEFAULTS) -> Items[DeliveredJob] | Later:
    """Get due jobs that are marked done already. If the response is lost, they are not delivered again."""
    queue, longest = call.queue, data.checked_wait()
    count = scalars.whole(data.max, "max", 1, scalars.MAX_BATCH)

    def taken(jobs: Jobs) -> Items[DeliveredJob]:
        return Items([DeliveredJob(**delivered(job)) for job in jobs])

    async def wait() -> Items[DeliveredJob]:
        # Leased first, so that they can go back if the token has ended meanwhile.
        jobs = await long_poll(call, queue, min(count, conf.settings().max_receive), "30s", longest)
        with acting_as(call.actor):
            refused = await shared(partial(queue.ack_batch, [job.receipt for job in jobs]))
        return taken([job for job in jobs if job.receipt not in refused])

    jobs = queue.take(count)
    return taken(jobs) if jobs or not longest else Later(wait)


@_settling("ack")
def ack(call: Call, data: Ack) -> None:
    """Mark a leased job done."""
    call.queue.ack(**vars(data))


@route("POST", f"{QUEUE}/ack-batch", "consume", Refused)
def ack_batch(call: Call, data: AckBatch) -> Refused:
    """Mark the jobs of the live receipts done, and return the other receipts."""
    return Refused(call.queue.ack_batch(data.receipts))


@_settling("retry")
def retry(call: Call, data: Retry) -> None:
    """Deliver a leased job again later. With no attempt left it goes dead."""
    call.queue.retry(**vars(data))


@_settling("dead-letter")
def dead_letter(call: Call, data: DeadLetter) -> None:
    """Mark a leased job dead. It stays in its queue."""
    call.queue.dead_letter(**vars(data))


@_settling("snooze")
def snooze(call: Call, data: Snooze) -> None:
    """Deliver a leased job again later, with this attempt given back."""
    call.queue.snooze(**vars(data))


@_settling("heartbeat")
def heartbeat(call: Call, data: Heartbeat) -> None:
    """Extend a lease. A refusal means that the job was cancelled or lost: stop working on it."""
    call.queue.heartbeat(**vars(data))


@_settling("progress")
def progress(call: Call, data: Progress) -> None:
    """Record how far a leased job has got. Each call writes, so make at most a few a second."""
    call.queue.progress(**vars(data))


@_settling("delete")
def delete(call: Call, data: WithReceipt) -> None:
    """Remove a leased job."""
    call.queue.delete(data.receipt)


@_settling("archive")
def archive(call: Call, data: WithReceipt) -> None:
    """Move a leased job to the archive."""
    call.queue.archive(data.receipt)
