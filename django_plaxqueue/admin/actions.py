"""The one way that a screen changes anything: it asks, and then acts once on what it showed."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar
from uuid import uuid4

from django import forms
from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.utils.html import format_html, format_html_join
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client.job_ids import job_numbers
from django_plaxqueue.errors import InvalidArgument, NotFound, PlaxQueueError
from django_plaxqueue.store import confirmations

#: After this many seconds a request starts no more steps, and shows the progress.
SECONDS = 1.0
JOBS_LINKED = 5

#: What the confirmation page showed, as JSON, and how far the work has got.
Plan = dict[str, Any]


@dataclass(slots=True)
class Outcome:
    """What an action did. It is kept, and told again if the page is submitted again."""

    text: str
    #: False where nothing was done, or only a part.
    ok: bool = True
    #: The jobs to link to.
    jobs: Sequence[int] = ()
    #: A page to show in place of the text. It is not kept, so a second submission gets the text.
    page: HttpResponseBase | None = None


#: What run() returns: an outcome or its text, a response after which the confirmation can be submitted
#: again, or None while there is more to do.
Result = Outcome | str | HttpResponseBase | None


@dataclass(slots=True)
class Question:
    """What a confirmation page says."""

    title: Any
    text: str = ""
    warning: str = ""
    #: Names with a number each.
    counts: list[tuple[Any, int]] = field(default_factory=list)
    #: The text and URL of something else to do.
    instead: tuple[str, str] | None = None
    #: None where there is nothing to do.
    plan: Plan | None = field(default_factory=dict)
    initial: dict[str, Any] = field(default_factory=dict)
    #: The jobs to link to.
    jobs: Sequence[int] = ()


class Action(Screen):
    """GET asks and changes nothing. POST runs. The URL says what to act on."""

    template = "action"
    Form: ClassVar[type[forms.Form]] = forms.Form
    #: The field at which each kind of error from run() is shown.
    errors_at: ClassVar[dict[type[PlaxQueueError], str]] = {}
    changed_text: ClassVar[Any] = _("Nothing was done: this has changed since the page was shown.")

    def ask(self) -> Question:
        raise NotImplementedError

    def run(self, plan: Plan, **data: Any) -> Result:
        """One step, in a transaction. `data` is the form's. A long action counts `done` in the plan."""
        raise NotImplementedError

    def form(self, *args: Any, **kwargs: Any) -> forms.Form:
        return self.Form(*args, **kwargs)

    def has_changed(self, plan: Plan) -> bool:
        """Whether the page that was confirmed is out of date. It is asked in the first step's transaction."""
        return bool(json.loads(json.dumps(self.ask().plan)) != plan)

    def back(self) -> str:
        """The page that the user came from, with its filters."""
        given = self.param("back") or ""
        on_this_site = given.startswith("/") and url_has_allowed_host_and_scheme(given, None)
        return given if on_this_site else self.default_back()

    def default_back(self) -> str:
        return self.link(self.home)

    def ids(self) -> tuple[int, ...]:
        """The ids of the rows that were ticked."""
        given = self.request.GET.getlist("id")
        if len(given) > 2 * PAGE:
            raise InvalidArgument(gettext("Select at most %d rows.") % (2 * PAGE))
        return tuple(job_numbers(self.scope.using, given, "id"))

    def get(self, request: HttpRequest) -> HttpResponseBase:
        question = self.ask()
        return self.confirm(question, self.form(initial=question.initial), question.plan)

    def post(self, request: HttpRequest) -> HttpResponseBase:
        signed = request.POST.get("plan", "")
        try:
            id, plan = self._signer.unsign_object(signed, max_age=confirmations.VALID)
        except signing.BadSignature:
            messages.warning(request, gettext("Nothing was changed. Please confirm it on this page."))
            return self.get(request)
        form, end = self.form(request.POST), time.monotonic() + SECONDS
        form.full_clean()
        try:
            while (response := self._step(id, plan, form)) is None:
                if time.monotonic() > end:
                    context = {"title": self.label, "form": form, "plan": signed, "progress": plan}
                    return self.render("progress", context)
            return response
        except PlaxQueueError as error:
            form.add_error(self.errors_at.get(type(error)), str(error))
        return self.ask_again(form, plan)

    def ask_again(self, form: forms.Form, refused: Plan) -> HttpResponseBase:
        """Ask afresh, so that the page and its plan agree, and keep what was typed."""
        try:
            question = self.ask()
        except NotFound:  # The form has that error already.
            question = Question(self.label, plan=None)
        return self.confirm(question, form, question.plan)

    def confirm(self, question: Question, form: forms.Form, plan: Plan | None) -> HttpResponseBase:
        signed = None if plan is None else self._signer.sign_object([str(uuid4()), plan], compress=True)
        context = {"title": question.title, "question": question, "form": form, "plan": signed}
        context["job_links"] = self._links(question.jobs)
        return self.render(self.template, context | self.confirmation_context(plan))

    def confirmation_context(self, plan: Plan | None) -> dict[str, Any]:
        """What else the page shows of a plan."""
        return {}

    def _step(self, id: str, plan: Plan, form: forms.Form) -> HttpResponseBase | None:
        """A step commits with the record of it, so each runs once however many requests ask for it."""
        with confirmations.locked(self.scope.using, id) as state:
            if "outcome" in state:
                messages.info(self.request, gettext("This was confirmed already, and is not done twice."))
                return self._tell(Outcome(*state["outcome"]))
            if not state and self.has_changed(plan):
                form.add_error(None, self.changed_text)
            if form.errors:
                return self.ask_again(form, plan)
            plan.update(state.get("progress", {}))
            before = dict(plan)
            result = self.run(plan, **form.cleaned_data)
            if result is None or plan != before:
                state["progress"] = plan
            if result is None or isinstance(result, HttpResponseBase):
                return result
            outcome = result if isinstance(result, Outcome) else Outcome(result)
            state["outcome"] = [str(outcome.text), outcome.ok, list(outcome.jobs)]
        return outcome.page or self._tell(outcome)

    def _tell(self, outcome: Outcome) -> HttpResponseBase:
        level = messages.SUCCESS if outcome.ok else messages.WARNING
        messages.add_message(
            self.request, level, format_html("{} {}", outcome.text, self._links(outcome.jobs))
        )
        return redirect(self.back())

    def _links(self, ids: Sequence[int]) -> str:
        shown = ids[:JOBS_LINKED] if self.permitted("job_change") else ()
        links = ((self.link("job_change", id), gettext("Job %s") % id) for id in shown)
        return format_html_join(", ", '<a href="{}">{}</a>', links)

    @property
    def _signer(self) -> signing.TimestampSigner:
        # A plan is good only for the URL that it was counted for.
        return signing.TimestampSigner(
            salt=f"plaxqueue {self.request.path} {sorted(self.request.GET.lists())}"
        )
