"""Finding jobs, reading one, and what can be done to single jobs."""

from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.store.queries import listing, read
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.store.queries.search import search
from django_plaxqueue.templatetags.plaxqueue import STATUSES, pretty
from django_plaxqueue.values import bodies, scalars
from django_plaxqueue.values.records import Record


def match_of(screen: Screen, status: str | None = None) -> JobFilter:
    """The jobs that a URL means. Naming a task or an exception means dead letters."""
    task, error = (
        (screen.param(key) or "") if key in screen.request.GET else None for key in ("task", "error")
    )
    status = "dead" if (task, error) != (None, None) else screen.param("status") or status
    return JobFilter(*screen.target, status and scalars.choice(status, "status", STATUSES), task, error)


def job_of(screen: Screen, id: object) -> Record:
    return read.get(screen.rows(models.Job), job_number(screen.scope.using, id, "id"))  # type: ignore[arg-type]


class JobList(Screen, section=models.Job):
    template = "jobs"

    def context(self) -> dict[str, Any]:
        match, text = match_of(self), self.param("q")
        if text:
            ids = self.by_cursor("search", lambda at: search(match, text, PAGE, at, self.window))
        else:
            ids = self.by_cursor(match, lambda at: listing.matching(match, PAGE, at))
        rows = [(job, self.name_of(job)) for job in listing.records(match.scope.using, ids)]
        return {"match": match, "statuses": STATUSES, "rows": rows, "after": ids.next, "q": text}


class JobPage(Screen, section=models.Job, name="change"):
    template = "job"

    def context(self) -> dict[str, Any]:
        job = job_of(self, self.kwargs["id"])
        title = gettext("Job %s") % job.id
        return {"title": title, "job": job, "queue": self.name_of(job), "failures": job.errors[::-1]}


class EachJob(Action):
    """On the ticked jobs that still have one of some statuses."""

    destructive = True
    statuses: ClassVar[tuple[str, ...]]

    def jobs(self, ids: Any) -> list[Any]:
        found = (
            self.rows(models.Job)
            .filter(id__in=ids)
            .values_list("id", "primitive_id", "queue", "status", named=True)
        )
        return [job for job in found if job.status in self.statuses]

    def question(self, title: str, text: str) -> Question:
        if not (ids := [job.id for job in self.jobs(self.ids())]):
            return Question(
                gettext("No jobs match"), gettext("None is selected, or they have moved on."), plan=None
            )
        return Question(title % (ngettext("%d job", "%d jobs", len(ids)) % len(ids)), text, plan={"ids": ids})

    def each(self, plan: Plan, method: str) -> int:
        count = 0
        for job in self.jobs(plan["ids"]):
            with suppress(InvalidArgument, NotFound):  # A worker got there first.
                getattr(self.queue_of(job), method)(job.id)
                count += 1
        return count


class Cancel(EachJob, section=models.Job, name="cancel"):
    permission, label, statuses = "cancel_job", _("Cancel"), ("ready", "leased")

    def ask(self) -> Question:
        text = gettext("A waiting job never runs, and a running one is stopped. Each becomes a dead letter.")
        return self.question(gettext("Cancel %s?"), text)

    def run(self, plan: Plan, **data: Any) -> Result:
        count = self.each(plan, "cancel")
        return ngettext("Cancelled %d job.", "Cancelled %d jobs.", count) % count


class Discard(EachJob, section=models.Job, name="discard"):
    permission, label, statuses = "discard_job", _("Discard"), ("ready",)

    def ask(self) -> Question:
        return self.question(gettext("Discard %s?"), gettext("They are removed for good, and never run."))

    def run(self, plan: Plan, **data: Any) -> Result:
        count = self.each(plan, "discard")
        return ngettext("Discarded %d job.", "Discarded %d jobs.", count) % count


class Mend(Action, section=models.Job, name="mend"):
    permission, label = "mend_job", _("Mend and replay")

    class Form(forms.Form):
        body = forms.CharField(
            label=_("Body, as JSON"), widget=forms.Textarea({"rows": 16, "spellcheck": "false"})
        )

    @cached_property
    def job(self) -> Record:
        return job_of(self, self.param("id"))

    def ask(self) -> Question:
        title = gettext("Mend and replay job %s") % self.job.id
        text = gettext("This body is not redacted. It replaces the old one, and the attempts start again.")
        return Question(title, text, initial={"body": pretty(self.job.body)})

    def run(self, plan: Plan, **data: Any) -> Result:
        self.queue_of(self.job).requeue(self.job.id, body=bodies.decode(data["body"]))
        return gettext("The job is ready again, with its new body.")

    def back(self) -> str:
        return self.link("job_change", self.job.id)
