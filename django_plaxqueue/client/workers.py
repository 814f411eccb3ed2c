"""The workers that have reported lately."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta

from django.db.models import Q
from django.db.models.functions import Now

from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.db.database import models, table, write_alias
from django_plaxqueue.store.workers import ALIVE
from django_plaxqueue.values import queue_patterns


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    name: str
    host: str
    pid: int
    version: str
    #: Names, patterns for tasks, or "group/primitive/name" for a handler that is tied to one primitive.
    queues: list[str]
    any_task: bool
    group: str | None
    primitive: str | None
    processes: int
    concurrency: int
    running: list[int]
    stopping: bool
    started_at: datetime
    seen_at: datetime
    alive: bool
    #: It reports, but the outcomes of its finished jobs are not being stored.
    stalled: bool

    @property
    def state(self) -> str:
        if not self.alive:
            return "silent"
        return "stalled" if self.stalled else "stopping" if self.stopping else "alive"

    def serves(self, group: str, primitive: str, queue: str, tasks: bool = False) -> bool:
        in_scope = self.group in (None, group) and self.primitive in (None, primitive)
        patterns = [*self.queues, "*"] if self.any_task else self.queues
        takes_tasks = tasks and queue_patterns.included(patterns) and queue_patterns.selects(patterns, queue)
        if in_scope and (queue in self.queues or takes_tasks):
            return True
        return f"{group}/{primitive}/{queue}" in self.queues


def list_workers(using: str | None = None) -> list[WorkerInfo]:
    rows = table(models.Worker, write_alias(using)).order_by("host", "pid")
    rows = rows.annotate(alive=Q(seen_at__gt=Now() - timedelta(seconds=ALIVE)))
    return [WorkerInfo(*row) for row in rows.values_list(*(field.name for field in fields(WorkerInfo)))]


alist_workers = twin(list_workers)
