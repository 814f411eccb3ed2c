"""The primitive client."""

from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django_plaxqueue import conf
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.topics import Topics
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store import primitives, snapshots
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.primitives import PrimitiveInfo
from django_plaxqueue.store.queries import counts
from django_plaxqueue.store.queries.counts import Count, QueueStats
from django_plaxqueue.store.snapshots import RestorePreview, SnapshotInfo
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.bodies import Codec
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE

#: How long a restore or a delete waits for open transactions that use the primitive's jobs.
LOCK_WAIT = "10s"


class Primitive:
    """A named store of queues and subscriptions.

    Like a model instance's, its attributes are what it last read. info() reads them again.
    """

    def __init__(self, locator: Locator, info: PrimitiveInfo | None = None) -> None:
        self.locator, self._info = locator, info
        self.topics = Topics(locator)

    def __repr__(self) -> str:
        known = self._info or self.locator
        if not self._info and self.locator.id:
            return f"<Primitive {self.locator.id}>"
        return f"<Primitive {known.group}/{known.name}>"

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Primitive) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def id(self) -> UUID:
        return self.locator.id or self._known().id

    @property
    def name(self) -> str:
        return self._known().name if self.locator.id else self.locator.name

    @property
    def group(self) -> str:
        return self._known().group if self.locator.id else self.locator.group

    @property
    def full_name(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def paused(self) -> bool:
        return self._known().paused

    @property
    def created_at(self) -> datetime | None:
        return self._known().created_at

    def info(self) -> PrimitiveInfo:
        """Look the primitive up. Raises NotFound."""
        self._info = self.locator.info()
        return self._info

    def queue(self, name: str, *, codec: Codec | None = None) -> Queue:
        """One of its queues. It makes no query."""
        return Queue(self.locator, name, codec)

    def queues(self) -> list[QueueStats]:
        """Exact counts for each queue that has jobs or settings, by name."""
        address = self._address()
        return counts.queues(
            address, conf.settings().queues if address.primitive == DEFAULT_PRIMITIVE else ()
        )

    def count(self, queue: str | None = None) -> Count:
        """How many jobs a receive could get now, and how many are leased, in one queue or in all."""
        if queue is None:
            return counts.of_primitive(self._address())
        scalars.name(queue, "queue")
        return counts.of_queue(self._address()._replace(queue=queue))

    def pause(self) -> None:
        """Make every send, publish and receive raise Paused. Leased jobs can still be settled."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def snapshot(self, name: str | None = None) -> SnapshotInfo:
        """Record every job at one instant. Left out, the name is the time in UTC."""
        if name is not None:
            scalars.name(name, "snapshot")
        return snapshots.take(self._address(), name)

    def snapshots(self) -> list[SnapshotInfo]:
        """Oldest first."""
        return snapshots.listed(self._address())

    def preview_restore(self, name: str) -> RestorePreview:
        """Count what restore() would do now."""
        scalars.name(name, "snapshot")
        return snapshots.preview(self._address(), name)

    def restore(self, name: str, *, wait: Duration = LOCK_WAIT) -> int:
        """Replace all jobs with the snapshot's, and return how many it has. Every receipt is void."""
        scalars.name(name, "snapshot")
        seconds = durations.seconds(wait, "wait")
        return snapshots.restore(self._address(), name, seconds)

    def delete_snapshot(self, name: str) -> None:
        scalars.name(name, "snapshot")
        snapshots.delete(self._address(), name)

    def fork(self, name: str, *, group: str | None = None) -> "Primitive":
        """Copy the jobs, and nothing else, into a new primitive: by default in the same group."""
        scalars.name(name, "primitive")
        if group is not None:
            scalars.name(group, "group")
        address = self._address()
        return _found(address.using, snapshots.fork(address, group or self.group, name))

    def delete(self, *, wait: Duration = LOCK_WAIT) -> None:
        """Remove it with its jobs, archive, snapshots and subscriptions. Its audit entries stay."""
        seconds = durations.seconds(wait, "wait")
        primitives.delete(self._address(), seconds)

    ainfo = twin(info)
    aqueues = twin(queues)
    acount = twin(count)
    apause = twin(pause)
    aresume = twin(resume)
    asnapshot = twin(snapshot)
    asnapshots = twin(snapshots)
    apreview_restore = twin(preview_restore)
    arestore = twin(restore)
    adelete_snapshot = twin(delete_snapshot)
    afork = twin(fork)
    adelete = twin(delete)

    def _known(self) -> PrimitiveInfo:
        return self._info or self.info()

    def _address(self) -> Address:
        return Address(write_alias(self.locator.using), self.info().id)

    def _set_paused(self, paused: bool) -> None:
        primitives.set_paused(self._address(), paused)
        self._info = replace(self._known(), paused=paused)


def create_primitive(name: str, *, group: str = DEFAULT_NAME, using: str | None = None) -> Primitive:
    """Make a primitive. Raises AlreadyExists if the group has one of that name."""
    names = scalars.name(group, "group"), scalars.name(name, "primitive")
    using = write_alias(using)
    return _found(using, primitives.create(using, *names))


def get_primitive(
    name: str | None = None,
    *,
    group: str | None = None,
    id: UUID | str | None = None,
    using: str | None = None,
) -> Primitive:
    """A primitive by name and group, which are both "default" unless given, or by id.

    It makes no query, so it is safe at import time. NotFound comes on first use.
    """
    if id is None:
        group = DEFAULT_NAME if group is None else scalars.name(group, "group")
        name = DEFAULT_NAME if name is None else scalars.name(name, "primitive")
        return Primitive(Locator(using, group=group, name=name))
    if name is not None or group is not None:
        raise InvalidArgument("Pass a primitive's id, or its name and group, not both.")
    return Primitive(Locator(using, scalars.uuid(id, "id")))


async def aget_primitive(
    name: str | None = None,
    *,
    group: str | None = None,
    id: UUID | str | None = None,
    using: str | None = None,
) -> Primitive:
    """Unlike get_primitive() it queries at once, so that async code can read the attributes."""
    primitive = get_primitive(name, group=group, id=id, using=using)
    await primitive.ainfo()
    return primitive


def list_primitives(group: str | None = None, *, using: str | None = None) -> list[Primitive]:
    """Those of one group or of all, by group and name, in one query."""
    filters = {} if group is None else {"group": scalars.name(group, "group")}
    using = write_alias(using)
    return [_found(using, info) for info in primitives.listed(using, **filters)]


acreate_primitive = twin(create_primitive)
alist_primitives = twin(list_primitives)


def _found(using: str, info: PrimitiveInfo) -> Primitive:
    return Primitive(Locator(using, info.id), info)
