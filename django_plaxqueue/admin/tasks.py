"""Each task's runs, failures, wait and run time."""

from collections.abc import Callable
from typing import Any

from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin import charts
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.store.queries import rollups, tasks
from django_plaxqueue.store.queries.tasks import TaskSummary
from django_plaxqueue.values import scalars

#: Each order's label, and the figure whose highest value comes first. Among equals, the slowest does.
ORDERS: dict[str, tuple[Any, Callable[[TaskSummary], float | None]]] = {
    "failures": (_("Most failing"), lambda each: each.failures),
    "run_time": (_("Slowest"), lambda each: each.run_time[1]),
    "wait": (_("Longest wait"), lambda each: each.wait[1]),
    "runs": (_("Most runs"), lambda each: each.runs),
}


class Tasks(Screen, section=models.TaskStats):
    template, live = "tasks", True

    def context(self) -> dict[str, Any]:
        span = scalars.choice(self.param("span") or "hour", "span", charts.PERIODS)
        order = scalars.choice(self.param("order") or "failures", "order", ORDERS)
        rollups.roll_up(self.scope.using, batches=1)
        found = tasks.summaries(*self.target, charts.PERIODS[span].step, self.param("q") or "")
        figure = ORDERS[order][1]
        found.sort(key=lambda each: (-(figure(each) or 0), -(each.run_time[1] or 0), each.task, str(each)))
        return {
            "page": self.numbered(found),
            "periods": charts.PERIODS,
            "span": span,
            "orders": [(name, label) for name, (label, _figure) in ORDERS.items()],
            "order": order,
        }
