"""Finding jobs, and reading one."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext, ngettext

from django_plaxqueue import models
from django_plaxqueue.admin.actions import JOBS_LINKED
from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client.job_ids import job_number, job_numbers
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.queries import audit, listing
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.store.queries.search import search, typed_id
from django_plaxqueue.store.workflows import timeline
from django_plaxqueue.templatetags.plaxqueue import STATUSES
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import Record
from django_plaxqueue.values.scalars import FINISHED_STATUSES


def match_of(screen: Screen, status: str | None = None) -> JobFilter:
    """The jobs that a URL means. Naming a task or an exception means dead letters."""
    task, error = (
        (screen.param(key) or "") if key in screen.request.GET else None for key in ("task", "error")
    )
    status = "dead" if (task, error) != (None, None) else screen.param("status") or status
    status = status and scalars.choice(status, "status", STATUSES)
    return JobFilter(*screen.target, status, task, error, tenant=screen.param("tenant"))


def job_of(screen: Screen, id: object) -> Record:
    return read.get(screen.rows(models.Job), job_number(screen.scope.using, id, "id"))  # type: ignore[arg-type]


def present_states(screen: Screen, ids: Sequence[int]) -> str:
    """Sentences on what has become of jobs that an action could not change."""
    found = dict(screen.rows(models.Job).filter(id__in=ids).values_list("id", "status"))
    states = {
        "ready": gettext("Job %s is ready to run."),
        "leased": gettext("Job %s is running."),
        "done": gettext("Job %s is done."),
        "dead": gettext("Job %s is dead."),
    }
    gone = gettext("Job %s has been archived or removed.")
    told = [states.get(found.get(id, ""), gone) % id for id in ids[:JOBS_LINKED]]
    if rest := ids[JOBS_LINKED:]:
        told.append(ngettext("And %d more.", "And %d more.", len(rest)) % len(rest))
    return " ".join(told)


def archived_of(screen: Screen, id: int) -> Any:
    """A job's latest entry in the archive, for those who may see it."""
    if not screen.permitted("archivedjob_changelist"):
        return None
    return screen.rows(models.ArchivedJob).filter(job_id=id).order_by("-id").first()


class JobList(Screen, section=models.Job):
    template, by_tenant = "jobs", True

    def context(self) -> dict[str, Any]:
        match, text = match_of(self), self.param("q")
        if text:
            ids = self.by_cursor("search", lambda at: search(match, text, PAGE, at, self.window))
        else:
            ids = self.by_cursor(match, lambda at: listing.matching(match, PAGE, at))
        rows = [(job, self.name_of(job)) for job in listing.records(match.scope.using, ids)]
        context = {"match": match, "statuses": STATUSES, "rows": rows, "after": ids.next, "q": text}
        return context | {
            "can_tick": self._can_tick(match.status),
            "elsewhere": self._elsewhere(text, ids.data),
        }

    def _can_tick(self, status: str | None) -> bool:
        if status in FINISHED_STATUSES:
            return any(self.permitted(f"deadletter_{verb}") for verb in ("replay", "export", "discard"))
        may_discard = status != "leased" and self.permitted("job_discard")
        return bool(status and (self.permitted("job_cancel") or may_discard))

    def _elsewhere(self, text: str | None, listed: list[int]) -> tuple[int, bool] | None:
        """The job whose id was searched for, if it is not listed, and whether it is archived."""
        if not text or self.param("after") or not typed_id(text):
            return None
        for id in job_numbers(self.scope.using, [text.removeprefix("#")]):
            if id not in listed and self.rows(models.Job).filter(id=id).exists():
                return id, False
            if id not in listed and archived_of(self, id):
                return id, True
        return None


class JobPage(Screen, section=models.Job, name="change"):
    """A job's one address, whether it is in its queue, in the archive or gone."""

    def get(self, request: HttpRequest) -> HttpResponseBase:
        id = job_number(self.scope.using, self.kwargs["id"], "id")
        context: dict[str, Any] = {"title": gettext("Job %s") % id, "id": id}
        for job in read.records(self.rows(models.Job).filter(id=id)):
            return self.render("job", context | self._of_job(job))
        if not (entry := archived_of(self, id)):
            return self.render("job_gone", context, 404)
        copies = audit.copies_of_archived(self.scope.using, id)
        return self.render(
            "job_archived", context | {"job": entry, "queue": self.name_of(entry), "copies": copies}
        )

    def _of_job(self, job: Record) -> dict[str, Any]:
        copied_from = self.rows(models.Job).filter(id=job.id).values_list("copied_from", flat=True).first()
        return {
            "job": job,
            "queue": self.name_of(job),
            "workflow": timeline.of_job(self.scope.using, job),
            "failures": job.errors[::-1],
            "copied_from": copied_from,
            "live": not job.completed_at,
        }
