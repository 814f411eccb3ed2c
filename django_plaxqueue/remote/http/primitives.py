"""Routes for the lifecycle of primitives, for topics and for the audit log."""

from dataclasses import dataclass, replace

from ninja import Query

from django_plaxqueue.client.audit import AuditRecord, audit_entries
from django_plaxqueue.client.primitive import create_primitive as create
from django_plaxqueue.errors import Forbidden
from django_plaxqueue.remote import inputs
from django_plaxqueue.remote.http.api import PRIMITIVE, QUEUE, Call, route
from django_plaxqueue.remote.http.managing import Changed, Count
from django_plaxqueue.remote.inputs import Name
from django_plaxqueue.remote.outputs import Empty, Items, Published
from django_plaxqueue.store.primitives import PrimitiveInfo
from django_plaxqueue.store.queries.counts import QueueStats
from django_plaxqueue.store.snapshots import RestorePreview, SnapshotInfo
from django_plaxqueue.store.topics import SubscriptionInfo
from django_plaxqueue.values.records import Page

SNAPSHOT = PRIMITIVE + "/snapshots/{snapshot}"
SUBSCRIPTION = QUEUE + "/subscriptions/{topic}"


class NewPrimitive(inputs.Input):
    name: Name
    group: Name | None = None
    """If given, it must be the token's own."""

    def group_for(self, call: Call) -> str:
        if self.group not in (None, call.access.group):
            raise Forbidden(f"This token can make primitives only in group {call.access.group}.")
        return call.access.group


class NewSnapshot(inputs.Input):
    name: Name | None = None
    """By default the time in UTC."""


class AuditListing(inputs.Paging):
    queue: Name | None = None
    job_id: inputs.JobIdInUrl | None = None
    action: str | None = None
    since: inputs.Time | None = None
    """Only time is indexed, so give this when looking for something rare."""


@dataclass
class Subscribed:
    """`changed` is false if it was so already."""

    changed: bool


UNNAMED = NewSnapshot()


@route("GET", "primitives", "read", Items[PrimitiveInfo])
def list_primitives(call: Call) -> Items[PrimitiveInfo]:
    """The primitives of the token's group."""
    return Items(call.access.primitives())


@route("POST", "primitives", "manage", PrimitiveInfo, 409)
def create_primitive(call: Call, data: NewPrimitive) -> PrimitiveInfo:
    """Make a primitive in the token's group."""
    return create(data.name, group=data.group_for(call), using=call.access.using).info()


@route("GET", PRIMITIVE, "read", PrimitiveInfo)
def get_primitive(call: Call) -> PrimitiveInfo:
    """One primitive, by name or by id."""
    return call.primitive.info()


@route("DELETE", PRIMITIVE, "manage", Empty, 409, slow=True)
def delete_primitive(call: Call) -> None:
    """Remove a primitive with its jobs, archive, snapshots and subscriptions."""
    call.primitive.delete()


@route("GET", f"{PRIMITIVE}/queues", "read", Items[QueueStats], slow=True)
def list_queues(call: Call) -> Items[QueueStats]:
    """Exact counts for each queue that has jobs or settings. To monitor a queue, use the metrics."""
    return Items(call.primitive.queues())


@route("GET", f"{PRIMITIVE}/count", "read", Count)
def count_primitive(call: Call) -> Count:
    """How many jobs could be received now and how many are leased, over all queues."""
    return Count(*call.primitive.count())


@route("POST", f"{PRIMITIVE}/pause", "manage")
def pause(call: Call) -> None:
    """Refuse every send, publish and receive. Leased jobs can still be settled."""
    call.primitive.pause()


@route("POST", f"{PRIMITIVE}/resume", "manage")
def resume(call: Call) -> None:
    """End a pause."""
    call.primitive.resume()


@route("POST", f"{PRIMITIVE}/fork", "manage", PrimitiveInfo, 409, slow=True)
def fork(call: Call, data: NewPrimitive) -> PrimitiveInfo:
    """Copy the jobs into a new primitive of the same group."""
    return call.primitive.fork(data.name, group=data.group_for(call)).info()


@route("GET", f"{PRIMITIVE}/snapshots", "read", Items[SnapshotInfo])
def list_snapshots(call: Call) -> Items[SnapshotInfo]:
    """A primitive's snapshots, oldest first."""
    return Items(call.primitive.snapshots())


@route("POST", f"{PRIMITIVE}/snapshots", "manage", SnapshotInfo, 409, slow=True)
def take_snapshot(call: Call, data: NewSnapshot = UNNAMED) -> SnapshotInfo:
    """Record every job at one instant."""
    return call.primitive.snapshot(data.name)


@route("DELETE", SNAPSHOT, "manage", slow=True)
def delete_snapshot(call: Call, snapshot: Name) -> None:
    """Remove a snapshot."""
    call.primitive.delete_snapshot(snapshot)


@route("GET", f"{SNAPSHOT}/preview", "read", RestorePreview, slow=True)
def preview_restore(call: Call, snapshot: Name) -> RestorePreview:
    """Count the jobs that a restore would put back, drop and run again."""
    return call.primitive.preview_restore(snapshot)


@route("POST", f"{SNAPSHOT}/restore", "manage", Changed, 409, slow=True)
def restore(call: Call, snapshot: Name) -> Changed:
    """Replace all jobs with the snapshot's. Every earlier receipt is void."""
    return Changed(call.primitive.restore(snapshot))


@route("GET", f"{PRIMITIVE}/subscriptions", "read", Items[SubscriptionInfo])
def list_subscriptions(call: Call) -> Items[SubscriptionInfo]:
    """Which of the primitive's queues get which topics."""
    return Items(call.primitive.topics.subscriptions())


@route("PUT", SUBSCRIPTION, "manage", Subscribed)
def subscribe(call: Call, topic: Name) -> Subscribed:
    """Have a queue get what is published from now on. The token must list the topic."""
    return Subscribed(call.primitive.topics.subscribe(call.access.topic(topic), call.path["queue"]))


@route("DELETE", SUBSCRIPTION, "manage", Subscribed)
def unsubscribe(call: Call, topic: Name) -> Subscribed:
    """End a subscription. The token must list the topic."""
    return Subscribed(call.primitive.topics.unsubscribe(call.access.topic(topic), call.path["queue"]))


@route("POST", PRIMITIVE + "/topics/{topic}/publish", "send", Published, 423)
def publish(call: Call, topic: Name, data: inputs.Publish) -> Published:
    """Send a copy to each subscribed queue, in any group. The token must list the topic."""
    return Published(call.primitive.topics.publish(call.access.topic(topic), **vars(data)).delivered)


@route("GET", f"{PRIMITIVE}/audit", "read", Page[AuditRecord], slow=True)
def list_audit(call: Call, listing: Query[AuditListing]) -> Page[AuditRecord]:
    """Who changed what in a primitive, newest first. Who published or forked in another group is hidden."""
    page = audit_entries(primitive_id=call.primitive.info().id, using=call.access.using, **vars(listing))
    own = {None, *(str(each.id) for each in call.access.primitives())}
    entries = [
        entry if (entry.detail or {}).get("source") in own else replace(entry, actor="elsewhere")
        for entry in page
    ]
    return Page(entries, page.next)
