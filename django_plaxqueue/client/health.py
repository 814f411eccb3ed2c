"""What is wrong, in plain words. The admin's overview and `plaxqueue health` both show this."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.utils.timesince import timesince
from django.utils.translation import gettext as _

from django_plaxqueue import conf
from django_plaxqueue.client import schedules
from django_plaxqueue.client.schedules import SchedulePage
from django_plaxqueue.client.stats import scope_of, survey
from django_plaxqueue.client.workers import WorkerInfo, list_workers
from django_plaxqueue.store.db import migrated
from django_plaxqueue.store.jobs import limits
from django_plaxqueue.store.queries import metrics, rollups, scopes, tasks
from django_plaxqueue.store.queries.metrics import QueueSummary
from django_plaxqueue.store.queries.scopes import Scope
from django_plaxqueue.store.queries.used_limits import used_up
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import scalars, tracebacks
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from django_plaxqueue.version import VERSION

#: The kinds of problem, the most pressing first.
KINDS = (
    "no_worker",
    "stalled",
    "unknown_task",
    "failing",
    "backlog",
    "leases",
    "dead",
    "schedule",
    "versions",
    "paused",
    "held",
    "growth",
)
#: A queue with no worker is fine if receive(), HTTP or drain() used it within this time.
ACTIVE_WITHIN = timedelta(minutes=1)
LONG_WAIT = timedelta(minutes=5)
#: From this many lost leases, or failed attempts, a queue is reported.
LOST_LEASES = RETRIES = 3
MANY_ROWS = 1_000_000
#: Of the overdue schedules, this many are reported: those that have waited longest.
MOST_OVERDUE = 100


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str
    message: str
    primitive_id: UUID | None = None
    queue: str | None = None
    #: When it began, where that is known.
    since: datetime | None = None
    task: str | None = None


def problems(
    using: str | None = None, group: str | None = None, primitive: str | UUID | None = None
) -> list[Problem]:
    """Everything that needs an operator, the most pressing first."""
    scope = scope_of(using, group, primitive)
    migrated.require(scope.using)
    return problems_in(scope, survey(scope))


def problems_in(scope: Scope, queues: Sequence[QueueSummary]) -> list[Problem]:
    """The same, for a caller that has surveyed the queues already."""
    workers = list_workers(scope.using)
    found = [problem for queue in queues for problem in _of_queue(scope.using, queue, workers)]
    found += _failing(scope)
    found += _unknown_tasks(scope.using, [queue for queue in queues if queue.unknown_since])
    live = _serving(scope, [worker for worker in workers if worker.alive])
    found += stalled(live)
    found += _versions(live)
    found += _overdue(scope)
    for id, name in scopes.members(scope, paused=True).items():
        message = _("Primitive %s is paused: every send and receive fails.") % name
        if id == DEFAULT_PRIMITIVE and not scopes.several_primitives(scope.using):
            message = _("All queues are paused: every send and receive fails.")
        found.append(Problem("paused", message, id))
    if not scope.narrowed:
        found += _growth(scope.using)
    return sorted(found, key=lambda problem: KINDS.index(problem.kind))


def _of_queue(using: str, queue: QueueSummary, workers: list[WorkerInfo]) -> Iterator[Problem]:
    def problem(kind: str, message: str, since: datetime | None = None, **more: object) -> Problem:
        return Problem(kind, message % {"queue": queue, **more}, *queue.key, since)

    if queue.held:
        yield problem("held", _("Queue %(queue)s is on hold: it accepts jobs and delivers none."))
    elif queue.due_since and not queue.paused:
        if since := _unserved_since(queue, workers):
            yield problem(
                "no_worker", _("Queue %(queue)s has jobs that are due, and no live worker serves it."), since
            )
        elif _falls_behind(queue, queue.now - queue.due_since):
            message = _("Queue %(queue)s is behind: its oldest job has waited %(wait)s.%(limits)s")
            wait = timesince(queue.due_since, queue.now)
            yield problem("backlog", message, queue.due_since, wait=wait, limits=_limits(using, queue))
    if queue.lost >= LOST_LEASES:
        message = _("Leases keep expiring in %(queue)s: %(count)s attempts ended in a crash or in silence.")
        yield problem("leases", message, queue.lost_since, count=queue.lost)
    if queue.first_new_dead:
        message = _("Queue %(queue)s has new dead letters. The latest: %(error)s.")
        error = tracebacks.class_name(queue.last_error_type) or _("no exception")
        yield problem("dead", message, queue.first_new_dead, error=error)


def _unserved_since(queue: QueueSummary, workers: list[WorkerInfo]) -> datetime | None:
    if queue.active_at and queue.now - queue.active_at < ACTIVE_WITHIN:
        return None
    unserved = []
    for is_task, due in ((False, queue.job_due), (True, queue.task_due)):
        serving = [
            each for each in workers if each.serves(queue.group, queue.primitive, queue.queue, is_task)
        ]
        if due and not any(each.alive for each in serving):
            # A job that came due earlier had a worker until that was last heard of.
            last_seen = max((scalars.aware(each.seen_at) for each in serving), default=queue.active_at)
            unserved.append(max(due, last_seen or due))
    return min(unserved, default=None)


def _limits(using: str, queue: QueueSummary) -> str:
    if not any(limits.effective(queue.queue, json.loads(queue.limits or "{}")).values()):
        return ""
    causes = {
        "rate": _("Its rate limit lets only %(rate)s through."),
        "max_in_flight": _("Its limit lets only %(max_in_flight)s run at once."),
    }
    reached = used_up(Address(using, *queue.key))
    return "".join(f" {causes[name] % reached}" for name in reached)


def _failing(scope: Scope) -> Iterator[Problem]:
    for each in tasks.failing(scope, RETRIES):
        message = _("Jobs in %(queue)s keep failing: %(count)s attempts. The latest: %(error)s.")
        if each.task:
            message = _(
                "Task %(task)s in %(queue)s keeps failing: %(count)s attempts. The latest: %(error)s."
            )
        error = tracebacks.class_name(each.error_type) or _("no exception")
        message %= {"queue": each, "task": each.task, "count": f"{each.failures:,}", "error": error}
        yield Problem("failing", message, *each.key, each.since, each.task or None)


def _falls_behind(queue: QueueSummary, wait: timedelta) -> bool:
    """While a backlog shrinks, the jobs that just ran had waited longer than the oldest has now."""
    lately = rollups.percentile(rollups.histogram(queue.waits), 0.5) or 0
    return wait >= LONG_WAIT and wait.total_seconds() > lately


def _unknown_tasks(using: str, queues: list[QueueSummary]) -> Iterator[Problem]:
    for queue, (names, more) in zip(queues, metrics.unknown_tasks(using, queues), strict=True):
        # With neither, a newer worker has run them meanwhile.
        if names or more:
            message = _("Queue %(queue)s holds a task that no worker knows: %(names)s.")
            named = ", ".join((names or [])[:5]) or _("see the workers' logs")
            yield Problem(
                "unknown_task", message % {"queue": queue, "names": named}, *queue.key, queue.unknown_since
            )


def stalled(live: Sequence[WorkerInfo]) -> list[Problem]:
    message = _("Worker %s is not storing the outcomes of its jobs, so they may run again. See its log.")
    return [Problem("stalled", message % worker.name) for worker in live if worker.stalled]


def _versions(live: Sequence[WorkerInfo]) -> Iterator[Problem]:
    """This process counts too: it may send what no worker of another version can run."""
    counts = Counter(worker.version for worker in live)
    if counts.keys() - {VERSION}:
        message = _(
            "Versions differ: this process runs %(own)s, and the workers run %(others)s. "
            "Finish the upgrade before you use anything new."
        )
        others = ", ".join(f"{version} ({count})" for version, count in sorted(counts.items()))
        yield Problem("versions", message % {"own": VERSION, "others": others})


def workers_in(scope: Scope) -> list[WorkerInfo]:
    """The workers that may serve the scope's primitives."""
    return _serving(scope, list_workers(scope.using))


def _serving(scope: Scope, workers: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    def serves(group: str | None, primitive: str | None) -> bool:
        return group in (None, scope.group or group) and primitive in (None, scope.primitive or primitive)

    return [
        worker
        for worker in workers
        if serves(worker.group, worker.primitive)
        or any(serves(*name.split("/")[:2]) for name in worker.queues if "/" in name)
    ]


def schedules_in(scope: Scope, limit: int, after: str | None = None, **filters: Any) -> SchedulePage:
    """A page of the schedules that send to the scope's primitives."""
    primitives = list(scopes.members(scope)) if scope.narrowed else None
    return schedules.page(scope.using, limit, after, primitives=primitives, **filters)


def _overdue(scope: Scope) -> Iterator[Problem]:
    for schedule in schedules_in(scope, MOST_OVERDUE, overdue=True):
        why = schedule.error or _("No worker has sent its job.")
        message = _("Schedule %(name)s is overdue. %(why)s") % {"name": schedule.name, "why": why}
        since = schedule.next_run and scalars.instant(schedule.next_run, "next_run")
        yield Problem("schedule", message, schedule.primitive_id, schedule.queue, since)


def _growth(using: str) -> Iterator[Problem]:
    nouns = {
        "done": _("done jobs"),
        "dead": _("dead jobs"),
        "archive": _("archived jobs"),
        "audit": _("audit entries"),
    }
    for kind, size in metrics.sizes(using).items():
        if size >= MANY_ROWS and kind not in conf.settings().retention:
            message = _(
                'About %(size)s %(rows)s are kept for ever. Set "%(kind)s" in PLAXQUEUE["RETENTION"].'
            )
            yield Problem("growth", message % {"size": f"{size:,}", "rows": nouns[kind], "kind": kind})
