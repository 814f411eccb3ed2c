"""The done or dead jobs of many queues at once, for work that spans several requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import F, Q
from django.db.models.lookups import LessThanOrEqual

from django_plaxqueue.client import exports
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.selection import BATCH, Selection
from django_plaxqueue.store import primitives
from django_plaxqueue.store.jobs.actions import OperatorAction, Step
from django_plaxqueue.store.queries import finished
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.records import CANCELLED
from django_plaxqueue.values.scalars import MAX_ID

#: A primitive's id, a queue, and the cursor inside it, which is None once that queue is finished.
Position = tuple[str, str, str | None]


@dataclass(frozen=True, slots=True)
class Bulk:
    """The jobs that match and had finished by `before`. One that finishes later is never touched."""

    match: JobFilter
    before: datetime
    #: The highest id that was counted. A fork makes new jobs that finished long ago.
    last_id: int = MAX_ID
    without_cancelled: bool = False

    def count(self) -> list[finished.Affected]:
        return finished.affected(self.match, self.before, self.last_id)

    def steps(
        self, action: OperatorAction, start: Position | None = None, spread: Duration | None = None
    ) -> Iterator[tuple[Step, Position]]:
        """Do one batch at a time. The caller may stop after any, and go on from its position."""
        last_queue, cursor = (tuple(start[:2]), start[2]) if start else ((), None)
        for id, name in finished.queues(self.match):
            queue = (str(id), name)
            if queue > last_queue or (queue == last_queue and cursor):
                after = cursor if queue == last_queue else None
                for step in self._select(id, name)._steps(action, after, limit=BATCH, spread=spread):
                    yield step, (*queue, step.next)

    def export(self, *, audited: bool = False) -> Iterator[str]:
        """The export's lines, in chunks. Unless it is `audited` already, that is done before any is read."""
        counted = self.count()
        for each in [] if audited else counted:
            address = Address(self.match.scope.using, each.queue.primitive_id)
            primitives.record(address, "export", queue=each.queue.queue, count=each.jobs)
        queues = sorted((each.queue for each in counted), key=str)
        return (chunk for queue in queues for chunk in exports.write(queue, self._select(*queue.key)._jobs))

    def _select(self, primitive: UUID, name: str) -> Selection:
        match = self.match
        given = {"task": match.task, "error_type": match.error_type}
        filters: dict[str, Any] = {name: text or None for name, text in given.items() if text is not None}
        queue = Queue(Locator(match.scope.using, primitive), name)
        matching = queue.select(
            match.status or "dead", before=self.before, ids=match.ids, tenant=match.tenant, **filters
        )
        # Adding 0 keeps the planner from walking the primary key.
        counted = matching._where(LessThanOrEqual(F("id") + 0, self.last_id))
        return counted._where(~Q(error_type=CANCELLED)) if self.without_cancelled else counted
