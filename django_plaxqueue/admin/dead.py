"""Dead letters by cause, and what is done to finished jobs in bulk: replay, discard, export and purge."""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar

from asgiref.sync import sync_to_async
from django import forms
from django.contrib import messages
from django.core.handlers.asgi import ASGIRequest
from django.http import StreamingHttpResponse
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.jobs import match_of
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client.bulk import Bulk
from django_plaxqueue.client.managing import FINISHED
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs.actions import OperatorAction
from django_plaxqueue.store.queries import causes, read
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.templatetags.plaxqueue import number
from django_plaxqueue.values import durations, scalars

#: After this many seconds a request starts no more batches, and shows the progress.
SECONDS = 1.0
QUEUES_SHOWN = 10


class DeadLetters(Screen, section=models.DeadLetter):
    template = "dead"

    def context(self) -> dict[str, Any]:
        match = match_of(self, "dead")
        page = self.numbered(causes.matching(match))
        cap = self.cap(len(page))
        sizes = causes.details(self.scope.using, list(page), cap)
        rows = [(cause, *size) for cause, size in zip(page, sizes, strict=True)]
        capped = any(count == cap for count, _error in sizes)
        return {"match": match, "page": page, "cap": cap, "capped": capped, "rows": rows}


class BulkAction(Action):
    """On the jobs that the URL matches and that had finished when they were counted."""

    change: ClassVar[OperatorAction]
    #: With a place for a number of jobs: the question, and what is said at the end.
    asked: ClassVar[Any]
    told: ClassVar[Any]
    text: ClassVar[Any]

    @cached_property
    def match(self) -> JobFilter:
        match = match_of(self, "dead")
        scalars.choice(match.status, "status", FINISHED)
        # With nothing ticked, a selection must not turn into everything.
        return replace(match, ids=self.ids()) if self.param("id") or self.param("ticked") else match

    def age(self) -> float:
        return 0

    def ask(self) -> Question:
        before = read.now(self.scope.using).astimezone(UTC) - timedelta(seconds=self.age())
        counts = Bulk(self.match, before).count()
        if not (total := sum(count for _queue, count in counts)):
            return Question(gettext("No jobs match"), gettext("Nothing will be changed."), plan=None)
        shown: list[tuple[Any, int]] = list(counts[:QUEUES_SHOWN])
        if rest := counts[QUEUES_SHOWN:]:
            shown.append((gettext("Other queues"), sum(count for _queue, count in rest)))
        plan = {"before": before.isoformat(), "total": total, "done": 0, "skipped": 0, "at": None}
        return Question(self.asked % self.jobs(total), self.text, counts=shown, plan=plan)

    def bulk(self, plan: Plan) -> Bulk:
        return Bulk(self.match, datetime.fromisoformat(plan["before"]))

    def run(self, plan: Plan, **data: Any) -> Result:
        end = time.monotonic() + SECONDS
        for step, at in self.bulk(plan).steps(self.change, plan["at"], **data):
            plan.update(done=plan["done"] + step.changed, skipped=plan["skipped"] + step.skipped, at=at)
            if plan["done"] + plan["skipped"] >= plan["total"]:
                break
            if time.monotonic() > end:
                return None
        if plan["skipped"]:
            left = gettext("Left alone, since another job holds the same dedupe key: %s.")
            messages.warning(self.request, left % self.jobs(plan["skipped"]))
        return str(self.told % self.jobs(plan["done"]))

    def jobs(self, count: int) -> str:
        if self.match.status == "dead":
            return ngettext("%s dead job", "%s dead jobs", count) % number(count)
        return ngettext("%s done job", "%s done jobs", count) % number(count)

    def back(self) -> str:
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
            help_text=_("Spread a large replay, so that it does not flatten what has just recovered."),
        )


class Discard(BulkAction, section=models.DeadLetter, name="discard"):
    permission, label, change, destructive = "discard_job", _("Discard"), "discard", True
    asked, told = _("Discard %s?"), _("Discarded %s.")
    text = _("They are removed for good.")


class Export(BulkAction, section=models.DeadLetter, name="export"):
    permission, label = "export_job", _("Export")
    asked = _("Export the bodies of %s?")
    text = _("The file has one body on each line, as JSON, and nothing in it is redacted.")

    def run(self, plan: Plan, **data: Any) -> Result:
        chunks = self.bulk(plan).export()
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
    asked, told = _("Purge %s?"), _("Purged %s.")
    text = _("They are removed for good, and their idempotency keys are free again. The charts are kept.")

    @cached_property
    def match(self) -> JobFilter:
        return JobFilter(*self.target, scalars.choice(self.param("status") or "done", "status", FINISHED))

    @property
    def older_than(self) -> str:
        return self.param("older_than") or "7d"

    def age(self) -> float:
        return durations.seconds(self.older_than, gettext("The age"))

    def ask(self) -> Question:
        try:
            self.age()
        except InvalidArgument as error:
            return Question(gettext("Purge"), warning=str(error), plan=None)
        return super().ask()
