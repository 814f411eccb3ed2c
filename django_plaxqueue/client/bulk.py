"""The done or dead jobs of many queues at once, for work that spans several requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.selection import BATCH, Selection
from django_plaxqueue.store import primitives
from django_plaxqueue.store.jobs.actions import OperatorAction, Step
from django_plaxqueue.store.queries import finished
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.store.queries.scopes import QueueName
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.durations import Duration

#: A primitive's id, a queue, and the cursor inside it, which is None once that queue is finished.
Position = tuple[str, str, str | None]


@dataclass(frozen=True, slots=True)
class Bulk:
    """The jobs that match and had finished by `before`. One that finishes later is never touched."""

    match: JobFilter
    before: datetime

    def count(self) -> list[tuple[QueueName, int]]:
        return finished.affected(self.match, self.before)

    def steps(
        self, action: OperatorAction, start: Position | None = None, spread: Duration | None = None
    ) -> Iterator[tuple[Step, Position]]:
        """Do one batch at a time. The caller may stop after any, and go on from its position."""
        for key, selection in self._selections(start):
            after = start[2] if start and key == tuple(start[:2]) else None
            while True:
                step = selection.step(action, after, limit=BATCH, spread=spread)
                yield step, (*key, step.next)
                if not (after := step.next):
                    break

    def export(self) -> Iterator[str]:
        """Audit the export now, and give the bodies as JSON Lines, in chunks."""
        for named, count in self.count():
            primitives.record(
                Address(self.match.scope.using, named.key[0]), "export", queue=named.queue, count=count
            )
        return (chunk for _, selection in self._selections() for chunk in finished.bodies(selection._jobs))

    def _selections(self, start: Position | None = None) -> Iterator[tuple[tuple[str, str], Selection]]:
        match = self.match
        given = {"task": match.task, "error_type": match.error_type}
        filters: dict[str, Any] = {name: text or None for name, text in given.items() if text is not None}
        for id, name in finished.queues(match):
            key = (str(id), name)
            if not start or key > tuple(start[:2]) or (key == tuple(start[:2]) and start[2]):
                queue = Queue(Locator(match.scope.using, id), name)
                yield (
                    key,
                    queue.select(match.status or "dead", before=self.before, ids=match.ids, **filters),
                )
