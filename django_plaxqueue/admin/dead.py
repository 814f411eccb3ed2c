"""Dead letters by cause, and what is done to finished jobs in bulk: replay, discard, export and purge."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar

from asgiref.sync import sync_to_async
from django import forms
from django.contrib import messages
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.fields import DurationField, QueueField
from django_plaxqueue.admin.jobs import match_of, present_states
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client.bulk import Bulk, Position
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.jobs.actions import OperatorAction, Step
from django_plaxqueue.store.queries import causes
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.templatetags.plaxqueue import number
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.records import CANCELLED
from django_plaxqueue.values.scalars import FINISHED_STATUSES

QUEUES_SHOWN = 10


class DeadLetters(Screen, section=models.DeadLetter):
    template, by_tenant = "dead", True

    def context(self) -> dict[str, Any]:
        match = match_of(self, "dead")
        page = self.numbered(causes.matching(match))
        cap = self.cap(len(page))
        sizes = causes.details(self.scope.using, list(page), cap, match.tenant)
        rows = [(cause, *size) for cause, size in zip(page, sizes, strict=True)]
        capped = any(count == cap for count, _error in sizes)
        return {"match": match, "page": page, "cap": cap, "capped": capped, "rows": rows}


class BulkAction(Action):
    """On the jobs that the URL matches and that had finished when they were counted."""

    by_tenant = True
    change: ClassVar[OperatorAction]
    #: The question, and the message at the end. Each has a %s for a number of jobs.
    asked: ClassVar[Any]
    told: ClassVar[Any]
    text: ClassVar[Any]
    _steps: Iterator[tuple[Step, Position]] | None = None
    _at: list[Any] | None = None

    @cached_property
    def match(self) -> JobFilter:
        match = match_of(self, "dead")
        scalars.choice(match.status, "status", FINISHED_STATUSES)
        # With nothing ticked, a selection must not turn into everything.
        return replace(match, ids=self.ids()) if self.param("id") or self.param("ticked") else match

    def age(self) -> float:
        return 0

    def leaves_cancelled(self) -> bool:
        return False

    def title(self, total: int) -> str:
        return str(self.asked % self.jobs(total))

    def ask(self) -> Question:
        before = read.now(self.scope.using).astimezone(UTC) - timedelta(seconds=self.age())
        counted, leave = Bulk(self.match, before).count(), self.leaves_cancelled()
        counts = [(each.queue, n) for each in counted if (n := each.jobs - each.cancelled * leave)]
        question = Question(gettext("No jobs match"), gettext("Nothing will be changed."), plan=None)
        if total := sum(count for _queue, count in counts):
            shown: list[tuple[Any, int]] = list(counts[:QUEUES_SHOWN])
            if rest := counts[QUEUES_SHOWN:]:
                shown.append((gettext("Other queues"), sum(count for _queue, count in rest)))
            plan = {"before": before.isoformat(), "last_id": max(each.last_id for each in counted)}
            plan |= {"total": total, "done": 0, "skipped": 0, "at": None}
            question = Question(self.title(total), self.text, counts=shown, plan=plan)
        elif self.match.ids:
            question.text, question.jobs = present_states(self, self.match.ids), self.match.ids
        if cancelled := sum(each.cancelled for each in counted):
            note = (
                gettext("Cancelled jobs, which are left out: %s.")
                if leave
                else gettext("Cancelled jobs among them: %s.")
            )
            question.warning = note % number(cancelled)
            if leave:
                question.instead = gettext("Include the cancelled jobs"), self.here(cancelled=1)
        return question

    def has_changed(self, plan: Plan) -> bool:
        return False  # The plan's `before` and `last_id` keep out whatever was not counted.

    def bulk(self, plan: Plan) -> Bulk:
        return Bulk(
            self.match, datetime.fromisoformat(plan["before"]), plan["last_id"], self.leaves_cancelled()
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        # A new iterator lists the queues again, which is slow. Keep it unless another request has moved on.
        if self._steps is None or plan["at"] != self._at:
            self._steps = self.bulk(plan).steps(self.change, plan["at"], **data)
        if found := next(self._steps, None):
            step, self._at = found[0], list(found[1])
            plan.update(done=plan["done"] + step.changed, skipped=plan["skipped"] + step.skipped, at=self._at)
            if plan["done"] + plan["skipped"] < plan["total"]:
                return None
        told = [self.told % self.jobs(plan["done"])] if plan["done"] else []
        if plan["skipped"]:
            left = gettext("Left alone, since another job holds the same dedupe key: %s.")
            told.append(left % self.jobs(plan["skipped"]))
        if (missing := plan["total"] - plan["done"] - plan["skipped"]) > 0:
            left = gettext("Left alone, since they were changed, removed or in use meanwhile: %s.")
            told.append(left % self.jobs(missing))
        whole = plan["done"] >= plan["total"]
        return Outcome(" ".join(told), whole, () if whole else self.match.ids or ())

    def jobs(self, count: int) -> str:
        if self.match.status == "dead":
            return ngettext("%s dead job", "%s dead jobs", count) % number(count)
        return ngettext("%s done job", "%s done jobs", count) % number(count)

    def default_back(self) -> str:
        if self.match.status == "dead":
            return self.link("deadletter_changelist")
        return self.link("job_changelist", status="done", queue=self.param("queue"))


class Replay(BulkAction, section=models.DeadLetter, name="replay"):
    permission, label, change = "requeue_job", _("Replay"), "requeue"
    asked, told = _("Replay %s?"), _("Replayed %s.")
    text = _("They become ready again, with their attempts reset.")

    class Form(forms.Form):
        spread = forms.TypedChoiceField(
            label=_("Make them due"),
            required=False,
            empty_value=None,
            choices=[
                ("", _("at once")),
                ("1m", _("spread over a minute")),
                ("5m", _("spread over 5 minutes")),
                ("15m", _("spread over 15 minutes")),
                ("1h", _("spread over an hour")),
                ("6h", _("spread over 6 hours")),
            ],
            help_text=_("Spread a large replay, so that it does not overload what has just recovered."),
        )

    def leaves_cancelled(self) -> bool:
        """Someone meant those not to run. They come back only if they are ticked, or asked for."""
        return self.match.ids is None and self.match.error_type != CANCELLED and not self.param("cancelled")


class Discard(BulkAction, section=models.DeadLetter, name="discard"):
    permission, label, change, destructive = "discard_job", _("Discard"), "discard", True
    asked, told = _("Discard %s?"), _("Discarded %s.")
    text = _("They are removed for good.")


class Export(BulkAction, section=models.DeadLetter, name="export"):
    permission, label = "export_job", _("Export")
    asked = _("Export %s?")
    text = _(
        "The file has each whole job on a line, unredacted. The command plaxqueue import sends them again."
    )

    def run(self, plan: Plan, **data: Any) -> Result:
        # A browser keeps only the second answer to a double click, so both get the file. One is audited.
        user = self.request.user.get_username()
        chunks = self.bulk(plan).export(audited=plan.get("exported_by") == user)
        plan["exported_by"] = user
        # Under ASGI, Django would gather a plain iterator's chunks in memory.
        content = _in_thread(chunks) if isinstance(self.request, ASGIRequest) else chunks
        disposition = f'attachment; filename="{self.match.queue or "jobs"}-{self.match.status}.jsonl"'
        return StreamingHttpResponse(
            content, "application/jsonl", headers={"Content-Disposition": disposition}
        )


async def _in_thread(chunks: Iterator[str]) -> AsyncIterator[str]:
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk


class Purge(BulkAction, section=models.Job, name="purge"):
    template = "purge"
    permission, label, change, destructive = "purge_job", _("Purge"), "purge", True
    told = _("Purged %s.")
    text = _("They are removed for good, and their idempotency keys are free again. The charts are kept.")

    class Criteria(forms.Form):
        status = forms.ChoiceField(label=_("Status"), choices=[("done", _("Done")), ("dead", _("Dead"))])
        older_than = DurationField(label=_("Older than"))
        queue = QueueField(label=_("Queue"), required=False, help_text=_("Left empty, it is every queue."))

    @cached_property
    def criteria(self) -> forms.Form:
        """What the URL asks for, and so what is counted."""
        defaults = {"status": "done", "older_than": "7d", "queue": ""}
        return self.Criteria({name: self.param(name) or default for name, default in defaults.items()})

    @cached_property
    def match(self) -> JobFilter:
        return JobFilter(*self.target, self.criteria.data["status"], tenant=self.param("tenant"))

    def age(self) -> float:
        return durations.seconds(self.criteria.data["older_than"], "older_than")

    def title(self, total: int) -> str:
        names = {"jobs": self.jobs(total), "age": self.criteria.data["older_than"]}
        return gettext("Purge %(jobs)s older than %(age)s?") % names

    def ask(self) -> Question:
        return super().ask() if self.criteria.is_valid() else Question(self.label, plan=None)

    def post(self, request: HttpRequest) -> HttpResponseBase:
        typed = {
            name: str(request.POST.get(name, shown)).strip() for name, shown in self.criteria.data.items()
        }
        if "preview" not in request.POST:
            if typed == self.criteria.data:
                return super().post(request)
            messages.warning(
                request,
                gettext(
                    "Nothing was purged: the fields differed from what was counted. This is the new count."
                ),
            )
        return redirect(self.here(**typed))

    def default_back(self) -> str:
        return super().default_back() if self.criteria.is_valid() else self.link(self.home)
