"""Depths and totals of many queues, cheap at any table size."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.queries import counts, metrics, rollups, tasks
from django_plaxqueue.store.queries.metrics import QueueSummary
from django_plaxqueue.store.queries.metrics import Totals as Totals
from django_plaxqueue.store.queries.scopes import QueueName, Scope
from django_plaxqueue.store.queries.tasks import TaskTotals
from django_plaxqueue.values import scalars

CAP = 10_000


@dataclass(frozen=True, slots=True)
class Depth(QueueName):
    """A queue's jobs. A count that equals the cap means "at least so many"."""

    ready: int
    delayed: int
    leased: int
    dead: int
    #: In seconds, or None when nothing is due.
    oldest_wait: float | None
    held: bool
    paused: bool
    #: Workflows that wait.
    waiting: int


def scope_of(using: str | None, group: str | None, primitive: str | UUID | None) -> Scope:
    """Check the arguments. A primitive's name without a group is one of the default group."""
    if isinstance(primitive, str):
        scalars.name(primitive, "primitive")
        group = scalars.DEFAULT_NAME if group is None else group
    return Scope(write_alias(using), None if group is None else scalars.name(group, "group"), primitive)


def survey(scope: Scope, queue: str | None = None) -> list[QueueSummary]:
    """A summary of each queue. It also updates the roll-ups, which nothing else does where no worker runs."""
    rollups.roll_up(scope.using, batches=1)
    return metrics.summaries(scope, queue)


def measure(using: str, queues: Sequence[QueueSummary], cap: int | None) -> list[Depth]:
    """Count the jobs of some queues from a survey."""
    found = []
    figures = ("due", "delayed", "leased", "dead", "waiting")
    counted = counts.count(using, [each.key for each in queues], figures, cap)
    for each, (ready, delayed, leased, dead, waiting) in zip(queues, counted, strict=True):
        wait = (each.now - each.due_since).total_seconds() if each.due_since else None
        named = (each.primitive_id, each.group, each.primitive, each.queue)
        found.append(Depth(*named, ready, delayed, leased, dead, wait, each.held, each.paused, waiting))
    return found


def depths(
    using: str | None = None,
    group: str | None = None,
    primitive: str | UUID | None = None,
    *,
    cap: int | None = CAP,
) -> list[Depth]:
    """Each queue's counts, up to `cap`, and its oldest wait."""
    scope = scope_of(using, group, primitive)
    return measure(scope.using, survey(scope), cap)


def totals(
    using: str | None = None, group: str | None = None, primitive: str | UUID | None = None
) -> list[Totals]:
    """Each queue's outcomes so far. They only grow, unless the queue is idle for 30 days."""
    scope = scope_of(using, group, primitive)
    rollups.roll_up(scope.using)
    return metrics.totals(scope)


def task_totals(
    using: str | None = None, group: str | None = None, primitive: str | UUID | None = None
) -> list[TaskTotals]:
    """The same for each task of each queue."""
    scope = scope_of(using, group, primitive)
    rollups.roll_up(scope.using)
    return tasks.totals(scope)
