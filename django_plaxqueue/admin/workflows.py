"""Sending an event to a workflow."""

from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.fields import CheckedField, JSONField
from django_plaxqueue.admin.jobs import job_of
from django_plaxqueue.client.events import send_event
from django_plaxqueue.store.workflows import timeline
from django_plaxqueue.values import bodies, scalars


class SendEvent(Action, section=models.Job, name="event"):
    permission, label = "send_event", _("Send an event")

    class Form(forms.Form):
        name = CheckedField(
            scalars.key, label=_("Name"), help_text=_("As the workflow gives it to wait_event().")
        )
        payload = JSONField(label=_("Payload"), required=False, help_text=_("JSON. Left empty, it is null."))

    def ask(self) -> Question:
        job = job_of(self, self.param("id"))
        title = gettext("Send an event to job %s?") % job.id
        if job.status == "done":
            return Question(title, gettext("It is done, so it waits for nothing."), plan=None, jobs=[job.id])
        found = timeline.of_job(self.scope.using, job)
        steps = found.steps if found else []
        awaited = next((step.name for step in steps if (step.kind, step.state) == ("event", "waiting")), "")
        text = gettext("It may come before the workflow waits for it. Only the first of a name counts.")
        return Question(title, text, plan={"id": job.id}, initial={"name": awaited})

    def run(self, plan: Plan, **data: Any) -> Result:
        payload = bodies.decode(data["payload"] or "null")
        if send_event(plan["id"], data["name"], payload, using=self.scope.using):
            return Outcome(gettext("Sent the event %s.") % data["name"], jobs=[plan["id"]])
        text = gettext("Nothing was sent: the job is done, or has had an event of that name.")
        return Outcome(text, ok=False, jobs=[plan["id"]])
