"""The one way that a screen changes anything: confirm, then run, in as many requests as it takes."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from django import forms
from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client.job_ids import job_numbers
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError

#: What the confirmation page showed, and how far the work has got. It is a signed field of the form.
Plan = dict[str, Any]
#: A message that ends the action, a response of its own, or None while there is more to do.
Result = str | HttpResponseBase | None


@dataclass(slots=True)
class Question:
    """What a confirmation page says."""

    title: Any
    text: str = ""
    warning: str = ""
    #: Names with a number each.
    counts: list[tuple[Any, int]] = field(default_factory=list)
    #: The text and URL of something safer to do.
    instead: tuple[str, str] | None = None
    #: None where there is nothing to do.
    plan: Plan | None = field(default_factory=dict)
    initial: dict[str, Any] = field(default_factory=dict)


class Action(Screen):
    """GET asks and changes nothing. POST runs. The URL says what to act on."""

    template = "action"
    Form: ClassVar[type[forms.Form]] = forms.Form

    def ask(self) -> Question:
        raise NotImplementedError

    def run(self, plan: Plan, **data: Any) -> Result:
        """`data` is the form's. An action that returns None keeps `done` and `total` in the plan."""
        raise NotImplementedError

    def back(self) -> str:
        return self.link(self.home)

    def get(self, request: HttpRequest) -> HttpResponseBase:
        question = self.ask()
        return self.confirm(question, self.Form(initial=question.initial), question.plan)

    def post(self, request: HttpRequest) -> HttpResponseBase:
        try:
            plan = self._signer.unsign_object(request.POST.get("plan", ""))
        except signing.BadSignature:
            messages.warning(request, _("Nothing was changed. Please confirm it on this page."))
            return self.get(request)
        form = self.Form(request.POST)
        if form.is_valid():
            try:
                return self._answer(self.run(plan, **form.cleaned_data), form, plan)
            except PlaxQueueError as error:
                form.add_error(None, str(error))
        # Asked afresh, so that the page's counts and the plan agree.
        question = self.ask()
        return self.confirm(question, form, question.plan)

    def ids(self) -> tuple[int, ...]:
        """The ids of the rows that were ticked."""
        given = self.request.GET.getlist("id")
        if len(given) > 2 * PAGE:
            raise InvalidArgument(_("Select at most %d rows.") % (2 * PAGE))
        return tuple(job_numbers(self.scope.using, given, "id"))

    def _answer(self, result: Result, form: forms.Form, plan: Plan) -> HttpResponseBase:
        if result is None:
            context = {"title": self.label, "form": form, "plan": self._signer.sign_object(plan)}
            return self.render("progress", {**context, "progress": plan})
        if isinstance(result, HttpResponseBase):
            return result
        messages.success(self.request, result)
        return redirect(self.back())

    def confirm(self, question: Question, form: forms.Form, plan: Plan | None) -> HttpResponseBase:
        signed = None if plan is None else self._signer.sign_object(plan)
        context = {"title": question.title, "question": question, "form": form, "plan": signed}
        return self.render(self.template, context | self.confirmation_context(plan))

    def confirmation_context(self, plan: Plan | None) -> dict[str, Any]:
        """What else the page shows of a plan."""
        return {}

    @property
    def _signer(self) -> signing.Signer:
        # A plan is good only for the URL that it was counted for.
        return signing.Signer(salt=f"plaxqueue {self.request.path} {sorted(self.request.GET.lists())}")
