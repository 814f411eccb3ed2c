"""The screens of the archive, the workers and the audit log."""

from datetime import timedelta
from typing import Any

from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client import health
from django_plaxqueue.client.audit import audit_entries
from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.db.database import table, transaction
from django_plaxqueue.store.queries import listing
from django_plaxqueue.store.queries.filters import JobFilter

#: The margin when a job's audit entries are looked for by its own timestamps.
SLACK = timedelta(seconds=1)


class Archive(Screen, section=models.ArchivedJob):
    template = "archive"

    def context(self) -> dict[str, Any]:
        match = JobFilter(*self.target)
        ids = self.by_cursor("archive", lambda at: listing.matching_in_archive(match, PAGE, at))
        rows = table(models.ArchivedJob, self.scope.using).filter(id__in=ids.data).order_by("-id")
        return {"rows": [(row, self.name_of(row)) for row in rows], "after": ids.next}


class ReplayArchived(Action, section=models.ArchivedJob, name="replay"):
    permission, label = "replay_archivedjob", _("Replay")

    def ask(self) -> Question:
        if not (
            ids := list(self.rows(models.ArchivedJob).filter(id__in=self.ids()).values_list("id", flat=True))
        ):
            return Question(gettext("No jobs match"), gettext("Nothing will be changed."), plan=None)
        title = ngettext("Replay %d archived job?", "Replay %d archived jobs?", len(ids)) % len(ids)
        text = gettext("Each is sent again as a new job, without keys. The archive keeps its entry.")
        return Question(title, text, plan={"ids": ids})

    def run(self, plan: Plan, **data: Any) -> Result:
        rows = self.rows(models.ArchivedJob).filter(id__in=plan["ids"]).only("primitive_id", "queue")
        with transaction(self.scope.using):  # Or a second try would send some of them twice.
            count = len([self.queue_of(row).replay_archived(row.id) for row in rows.order_by("id")])
        return ngettext("Sent %d new job.", "Sent %d new jobs.", count) % count


class Workers(Screen, section=models.Worker):
    template = "workers"

    def context(self) -> dict[str, Any]:
        workers = sorted(
            health.workers_in(self.target[0]),
            key=lambda worker: (not worker.alive, not worker.stalled, worker.name),
        )
        return {"page": self.numbered(workers)}


class AuditLog(Screen, section=models.AuditEntry):
    template = "audit"

    def context(self) -> dict[str, Any]:
        scope, queue = self.target
        filters: dict[str, Any] = {name: self.param(name) for name in ("action", "actor", "after")}
        if job_id := self.param("job"):
            filters |= {"job_id": job_id, **self._lifetime(job_number(scope.using, job_id, "job"))}
        if scope.primitive:
            if not self.primitives:
                raise NotFound(gettext("There is no such primitive."))
            [filters["primitive_id"]] = self.primitives
        page = audit_entries(**filters, group=scope.group, queue=queue, scan=self.window, using=scope.using)
        rows = [
            (entry, self.name_of(entry) if entry.queue else self.primitives.get(entry.primitive_id))  # type: ignore[arg-type]
            for entry in page.data
        ]
        return {"rows": rows, "after": page.next}

    def _lifetime(self, job_id: int) -> dict[str, Any]:
        """Where in the log a job's entries are. Only time is indexed."""
        using = self.scope.using
        for created, updated in (
            table(models.Job, using).filter(id=job_id).values_list("created_at", "updated_at")
        ):
            later = table(models.AuditEntry, using).filter(at__gt=updated + SLACK).order_by("at")
            first = later.values_list("id", flat=True).first()
            return {"since": created - SLACK, "after": self.param("after") or first}
        return {}
