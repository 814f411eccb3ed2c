"""Prometheus metrics of one group. They come from the database, so any process gives the same answer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse

from django_plaxqueue.client import health, stats
from django_plaxqueue.client.workers import list_workers
from django_plaxqueue.errors import NotFound
from django_plaxqueue.remote import require_extra
from django_plaxqueue.remote.access import Access
from django_plaxqueue.remote.http.api import Call, route

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATES = ("ready", "delayed", "waiting", "leased", "dead")
OUTCOMES = ("done", "retry", "dead", "lost", "unknown")
QUEUE = ("group", "primitive", "queue")
#: The most queues, and the most tasks, that have series of their own.
MOST = 1000


@route(
    "GET",
    "metrics",
    "read",
    None,
    openapi_extra={"responses": {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}},
)
def metrics(call: Call) -> HttpResponse:
    """Depth, oldest wait, outcomes, workers and problems of the token's group, for Prometheus."""
    try:
        require_extra("metrics", "prometheus_client")
    except ImproperlyConfigured as error:
        raise NotFound(str(error)) from None
    from prometheus_client import generate_latest

    return HttpResponse(generate_latest(Collector(call.access)), content_type=CONTENT_TYPE)


@dataclass
class Collector:
    access: Access

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily as Total
        from prometheus_client.core import GaugeMetricFamily as Gauge

        using, group = self.access.using, self.access.group
        scope = stats.scope_of(using, group, None)
        every_queue, every_task = stats.survey(scope), stats.task_totals(using, group)
        found = health.problems_in(scope, every_queue)
        troubled = {(problem.primitive_id, problem.queue) for problem in found}
        queues = sorted(every_queue, key=lambda queue: queue.key not in troubled)[:MOST]
        listed = {queue.key for queue in queues}
        tasks = sorted(every_task, key=lambda task: task.key not in troubled)[:MOST]
        left_out = Gauge(
            "plaxqueue_left_out",
            f"Queues or tasks beyond the {MOST} that have series.",
            labels=["group", "kind"],
        )
        left_out.add_metric([group, "queues"], len(every_queue) - len(queues))
        left_out.add_metric([group, "tasks"], len(every_task) - len(tasks))
        alive = [worker for worker in list_workers(using) if worker.alive]

        jobs = Gauge("plaxqueue_jobs", f"Jobs by state, counted up to {stats.CAP}.", labels=[*QUEUE, "state"])
        wait = Gauge("plaxqueue_oldest_wait_seconds", "How long the oldest due job has waited.", labels=QUEUE)
        stopped = Gauge("plaxqueue_stopped", "1 while a hold or a pause stops delivery.", labels=QUEUE)
        workers = Gauge("plaxqueue_workers", "Live workers that serve the queue.", labels=QUEUE)
        for depth in stats.measure(scope.using, queues, stats.CAP):
            labels = _labels(depth)
            for state in STATES:
                jobs.add_metric([*labels, state], getattr(depth, state))
            wait.add_metric(labels, depth.oldest_wait or 0)
            stopped.add_metric(labels, depth.held or depth.paused)
            workers.add_metric(
                labels, sum(w.serves(*labels, False) or w.serves(*labels, True) for w in alive)
            )

        attempts = Total("plaxqueue_attempts", "Attempts that have ended.", labels=[*QUEUE, "outcome"])
        for totals in sorted(stats.totals(using, group), key=lambda each: each.key not in listed)[:MOST]:
            for outcome in OUTCOMES:
                attempts.add_metric([*_labels(totals), outcome], getattr(totals, outcome))

        of_tasks = Total(
            "plaxqueue_task_attempts",
            "Attempts of a task that have ended.",
            labels=[*QUEUE, "task", "outcome"],
        )
        for each in tasks:
            for outcome in OUTCOMES:
                of_tasks.add_metric([*_labels(each), each.task, outcome], getattr(each, outcome))

        problems = Gauge("plaxqueue_problems", "Problems that need an operator.", labels=["group", "kind"])
        kinds = Counter(problem.kind for problem in found)
        for kind in health.KINDS:
            problems.add_metric([group, kind], kinds[kind])

        yield from (jobs, wait, stopped, workers, attempts, of_tasks, problems, left_out)


def _labels(queue: stats.Depth | stats.Totals) -> tuple[str, str, str]:
    return queue.group, queue.primitive, queue.queue
