"""The overview: a list of problems, and a row for each queue."""

from itertools import groupby
from typing import Any

from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin import charts
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import health, stats
from django_plaxqueue.client.health import Problem
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.store.queries.metrics import activity

#: How many problems of one kind are spelled out: at first, and when asked for all.
SHOWN = (3, 500)

#: For each kind of problem: whether it is urgent, its badge, and the screen and text of its link.
REMEDIES = {
    "no_worker": (True, _("No worker"), "worker_changelist", _("See the workers")),
    "stalled": (True, _("Stalled"), "worker_changelist", _("See the workers")),
    "unknown_task": (True, _("Unknown task"), "job_changelist", _("See the jobs")),
    "failing": (True, _("Failing"), "job_changelist", _("See the jobs")),
    "backlog": (True, _("Backlog"), "overview_queue", _("See the charts")),
    "leases": (True, _("Leases expire"), "job_changelist", _("See the jobs")),
    "dead": (True, _("Dead letters"), "deadletter_changelist", _("See why")),
    "schedule": (True, _("Overdue"), "schedule_changelist", _("See the schedules")),
    "versions": (False, _("Versions"), "worker_changelist", _("See the workers")),
    "paused": (False, _("Paused"), "primitive_resume", _("Resume")),
    "held": (False, _("On hold"), "overview_release", _("Release")),
    "growth": (False, _("Growth"), "job_purge", _("Purge")),
}


def describe(screen: Screen, problems: list[Problem]) -> list[dict[str, Any]]:
    """The first problems of each kind, each with its remedy. The last says how many more there are."""
    found: list[dict[str, Any]] = []
    for kind, group in groupby(problems, lambda problem: problem.kind):
        urgent, badge, remedy, text = REMEDIES[kind]
        same, most = list(group), SHOWN[bool(screen.param("problems"))]
        for problem in same[:most]:
            queue = screen.name_of(problem) if problem.queue and problem.primitive_id else None
            id = problem.primitive_id if kind == "paused" else None
            url = screen.link(remedy, queue=queue, id=id, q=problem.task)
            link = (text, url) if screen.permitted(remedy) else None
            found.append({"problem": problem, "urgent": urgent, "badge": badge, "remedy": link})
        found[-1]["more"] = len(same[most:])
    return found


def is_capped(depth: stats.Depth, cap: int | None) -> bool:
    return cap in (depth.ready, depth.delayed, depth.waiting, depth.leased, depth.dead)


class Overview(Screen, section=models.Overview):
    template, live = "overview", True

    def context(self) -> dict[str, Any]:
        scope, text = self.scope, (self.param("q") or "").lower()
        queues = stats.survey(scope)
        problems = health.problems_in(scope, queues)
        worst = {(each.primitive_id, each.queue): each.kind for each in reversed(problems)}
        listed = [queue for queue in queues if text in str(queue).lower()]
        # However many queues there are, those in trouble are on the first page.
        order = [*health.KINDS, None]
        page = self.numbered(sorted(listed, key=lambda queue: order.index(worst.get(queue.key))))
        cap = self.cap(len(page))
        depths = stats.measure(scope.using, list(page), cap)
        throughputs = rollups.throughputs(scope.using, [depth.key for depth in depths])
        return {
            "problems": describe(self, problems),
            "activity": charts.sparkline(activity(scope)),
            "workers": sum(worker.alive for worker in health.workers_in(scope)),
            "queue_count": len(queues),
            "page": page,
            "cap": cap,
            "capped": any(is_capped(each, cap) for each in depths),
            "any_waiting": any(each.waiting for each in depths),
            "rows": [
                (depth, charts.sparkline(throughput), REMEDIES.get(worst.get(depth.key, "")))
                for depth, throughput in zip(depths, throughputs, strict=True)
            ],
        }
