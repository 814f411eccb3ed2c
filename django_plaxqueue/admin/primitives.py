"""Primitives: make, pause, resume, fork and delete."""

from functools import cached_property
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.fields import NAME_HELP, NameField
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client.primitive import Primitive, create_primitive, get_primitive, list_primitives
from django_plaxqueue.errors import AlreadyExists, InvalidArgument
from django_plaxqueue.values.scalars import DEFAULT_NAME


class NameForm(forms.Form):
    group = NameField(label=_("Group"))
    name = NameField(label=_("Name"), help_text=NAME_HELP)


class Primitives(Screen, section=models.Primitive):
    template, needs_primitive = "primitives", False

    def context(self) -> dict[str, Any]:
        scope, text = self.scope, (self.param("q") or "").lower()
        found = [
            each
            for each in list_primitives(scope.group, using=scope.using)
            if scope.primitive in (None, each.name)
            and (text in each.full_name.lower() or text == str(each.id))
        ]
        return {"page": self.numbered(found)}


class Create(Action, section=models.Primitive, name="create"):
    permission, label, Form = "create_primitive", _("Create a primitive"), NameForm
    errors_at = {AlreadyExists: "name"}

    def ask(self) -> Question:
        text = gettext("It has queues, snapshots and subscriptions of its own.")
        return Question(self.label, text, initial={"group": self.scope.group or DEFAULT_NAME})

    def run(self, plan: Plan, **data: Any) -> Result:
        return gettext("Created %s.") % create_primitive(**data, using=self.scope.using).full_name


class PrimitiveAction(Action):
    """On the primitive whose id the URL gives."""

    @cached_property
    def primitive(self) -> Primitive:
        return get_primitive(id=self.param("id") or "", using=self.scope.using)

    @property
    def name(self) -> str:
        return self.primitive.full_name

    @property
    def subject(self) -> str:
        """What a sentence calls it. On a site with only the default primitive, that is "all queues"."""
        return self.name if self.several_primitives else gettext("all queues")


class Pause(PrimitiveAction, section=models.Primitive, name="pause"):
    permission, label, destructive = "pause_primitive", _("Pause"), True

    def ask(self) -> Question:
        if self.primitive.paused:
            return Question(
                gettext("Nothing to pause"), gettext("%s is paused already.") % self.name, plan=None
            )
        hold = self.link("overview_hold", group=self.primitive.group, primitive=self.primitive.name)
        return Question(
            gettext("Pause %s?") % self.name,
            gettext("To stop the work and still accept new jobs, put its queues on hold instead."),
            gettext("Every send, publish and receive will raise an error. So will the pages that send jobs."),
            instead=(gettext("Hold its queues instead"), hold) if self.permitted("overview_hold") else None,
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        self.primitive.pause()
        return gettext("Paused %s.") % self.name


class Resume(PrimitiveAction, section=models.Primitive, name="resume"):
    permission, label = "resume_primitive", _("Resume")

    def ask(self) -> Question:
        if not self.primitive.paused:
            return Question(
                gettext("Nothing to resume"), gettext("There is no pause on %s.") % self.subject, plan=None
            )
        return Question(
            gettext("Resume %s?") % self.subject, gettext("Jobs are accepted and delivered again.")
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        self.primitive.resume()
        return gettext("Resumed %s.") % self.subject


class Fork(PrimitiveAction, section=models.Primitive, name="fork"):
    permission, label, Form = "fork_primitive", _("Fork"), NameForm
    errors_at = {AlreadyExists: "name"}

    def ask(self) -> Question:
        return Question(
            gettext("Fork %s") % self.name,
            gettext("Every job is copied into a new primitive. Subscriptions are not."),
            gettext("A worker that serves the new primitive will run the unfinished jobs a second time."),
            initial={"group": self.primitive.group, "name": f"{self.primitive.name}-copy"},
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        return gettext("Created %s.") % self.primitive.fork(**data).full_name


class Delete(PrimitiveAction, section=models.Primitive, name="remove"):
    permission, label, destructive = "delete_primitive", _("Delete"), True
    errors_at = {InvalidArgument: "name"}
    changed_text = _("Nothing was deleted: it has more jobs now. Pause it to keep more from coming.")

    class Form(forms.Form):
        name = forms.CharField(label=_("Type its name to confirm"))

    def ask(self) -> Question:
        counts = [(q.queue, q.ready + q.leased + q.done + q.dead) for q in self.primitive.queues()]
        return Question(
            gettext("Delete %s?") % self.name,
            warning=gettext("Its jobs, archive, snapshots and subscriptions are removed for good."),
            counts=list(counts),
            plan={"jobs": sum(count for _queue, count in counts)},
        )

    def has_changed(self, plan: Plan) -> bool:
        return bool(sum(count for _queue, count in self.ask().counts) > plan["jobs"])

    def run(self, plan: Plan, **data: Any) -> Result:
        if data["name"] not in (self.name, self.primitive.name):
            raise InvalidArgument(gettext("That is not its name."))
        self.primitive.delete()
        return gettext("Deleted %s.") % self.name
