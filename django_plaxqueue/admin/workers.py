"""The workers, and the jobs that each is running."""

from typing import Any

from django_plaxqueue import models
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import health


class Workers(Screen, section=models.Worker):
    template, live, needs_primitive = "workers", True, False

    def context(self) -> dict[str, Any]:
        workers = health.workers_in(self.target[0])
        page = self.numbered(sorted(workers, key=lambda each: (not each.alive, not each.stalled, each.name)))
        reported = self.rows(models.Job).filter(id__in=[id for worker in page for id in worker.running])
        columns = ("id", "status", "primitive_id", "queue", "task", "started_at")
        # A report is up to some seconds old, so some of its jobs have ended.
        running = {
            job.id: job for job in reported.values_list(*columns, named=True) if job.status == "leased"
        }

        def jobs(ids: list[int]) -> list[tuple[Any, Any]]:
            found = sorted((running[id] for id in ids if id in running), key=lambda job: job.started_at)
            return [(job, self.name_of(job)) for job in found]

        return {"page": page, "rows": [(worker, jobs(worker.running)) for worker in page]}
