"""What can be done to single jobs: cancel, discard, and mend."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.fields import JSONField
from django_plaxqueue.admin.jobs import job_of, present_states
from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.store import primitives
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.statements import Address
from django_plaxqueue.templatetags.plaxqueue import pretty
from django_plaxqueue.values import bodies
from django_plaxqueue.values.records import Record


class EachJob(Action):
    """On the ticked jobs that still have one of `statuses`. Each gets its own transaction: no deadlock."""

    destructive = True
    statuses: ClassVar[tuple[str, ...]]
    method: ClassVar[str]
    #: The question, and the message at the end. Each has a %s for a number of jobs.
    asked: ClassVar[Any]
    told: ClassVar[Any]
    text: ClassVar[Any]

    def jobs(self, ids: Sequence[int]) -> list[Any]:
        found = self.rows(models.Job).filter(id__in=ids).order_by("id")
        columns = found.values_list("id", "primitive_id", "queue", "status", named=True)
        return [job for job in columns if job.status in self.statuses]

    def ask(self) -> Question:
        ticked = self.ids()
        ids = [job.id for job in self.jobs(ticked)]
        others = [id for id in ticked if id not in ids]
        why = present_states(self, others)
        if not ids:
            return Question(
                gettext("Nothing to do"), why or gettext("No job is selected."), plan=None, jobs=others
            )
        plan = {"ids": ids, "total": len(ids), "done": 0, "left": []}
        warning = why and gettext("Left alone: %s") % why
        return Question(self.asked % _jobs(len(ids)), self.text, warning, plan=plan, jobs=others)

    def has_changed(self, plan: Plan) -> bool:
        return False  # Each job is looked at in its own step.

    def run(self, plan: Plan, **data: Any) -> Result:
        if not self._change(id := plan["ids"][plan["done"]]):
            plan["left"].append(id)
        plan["done"] += 1
        if plan["done"] < plan["total"]:
            return None
        left = plan["left"]
        told = [self.told % _jobs(count)] if (count := plan["total"] - len(left)) else []
        if left:
            told.append(gettext("Left alone: %s") % present_states(self, left))
        return Outcome(" ".join(told), not left, left)

    def _change(self, id: int) -> bool:
        for job in self.jobs([id]):
            with suppress(InvalidArgument, NotFound):  # A worker got there first.
                getattr(self.queue_of(job), self.method)(id)
                return True
        return False


def _jobs(count: int) -> str:
    return ngettext("%d job", "%d jobs", count) % count


class Cancel(EachJob, section=models.Job, name="cancel"):
    permission, label, method, statuses = "cancel_job", _("Cancel"), "cancel", ("ready", "leased")
    asked, told = _("Cancel %s?"), _("Cancelled %s.")
    text = _(
        "A waiting job never runs, and a running one is stopped. "
        "Each becomes a dead letter, as do the unfinished children of a workflow."
    )


class Discard(EachJob, section=models.Job, name="discard"):
    permission, label, method, statuses = "discard_job", _("Discard"), "discard", ("ready",)
    asked, told = _("Discard %s?"), _("Discarded %s.")
    text = _("They are removed for good, and never run. The unfinished children of a workflow are cancelled.")


class Mend(Action, section=models.Job, name="mend"):
    permission, label = "mend_job", _("Mend and replay")
    changed_text = _("Nothing was done: the job has changed since you opened it. Your edit is kept below.")

    class Form(forms.Form):
        body = JSONField(label=_("Body, as JSON"), rows=16)

    @cached_property
    def job(self) -> Record:
        return job_of(self, self.param("id"))

    def ask(self) -> Question:
        job, title = self.job, gettext("Mend and replay job %s") % self.job.id
        if not job.completed_at:
            why = f"{present_states(self, [job.id])} {gettext('Only a finished job can be mended.')}"
            return Question(title, why, plan=None, jobs=[job.id])
        text = gettext("This body is not redacted. It replaces the old one, and the attempts start again.")
        warning = gettext("The job has succeeded. It will run again, and its result will be replaced.")
        return Question(
            title,
            text,
            warning if job.status == "done" else "",
            plan={"updated_at": job.updated_at.isoformat()},
            initial={"body": pretty(job.body)},
            jobs=[job.id],
        )

    def has_changed(self, plan: Plan) -> bool:
        # Locked until the mend commits, so that of two people only one finds the job unchanged.
        with primitives.locked(Address(self.scope.using, self.job.primitive_id)):
            self.job = read.get(read.jobs(self.scope.using).select_for_update(), self.job.id)
        return super().has_changed(plan)

    def run(self, plan: Plan, **data: Any) -> Result:
        self.queue_of(self.job).requeue(self.job.id, body=bodies.decode(data["body"]))
        return gettext("The job is ready again, with its new body.")

    def default_back(self) -> str:
        return self.link("job_change", job_number(self.scope.using, self.param("id"), "id"))
