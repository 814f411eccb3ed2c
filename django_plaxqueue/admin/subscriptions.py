"""Which queues get what is published to a topic."""

from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.fields import NAME_HELP, NameField
from django_plaxqueue.admin.primitives import PrimitiveAction
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client.primitive import get_primitive
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.queries import scopes
from django_plaxqueue.values.scalars import DEFAULT_NAME


class Subscriptions(Screen, section=models.Subscription):
    template = "subscriptions"

    def context(self) -> dict[str, Any]:
        rows = self.rows(models.Subscription).filter(topic__icontains=self.param("q") or "")
        page = self.numbered(rows.order_by("topic", "primitive_id", "queue"))
        return {"page": page, "rows": [(row, self.name_of(row)) for row in page]}


class Subscribe(Action, section=models.Subscription, name="create"):
    permission, label = "create_subscription", _("Subscribe a queue")
    errors_at = {NotFound: "primitive"}

    class Form(forms.Form):
        topic = NameField(label=_("Topic"), help_text=NAME_HELP)
        group = NameField(label=_("Group"))
        primitive = NameField(label=_("Primitive"))
        queue = NameField(label=_("Queue"))

    def form(self, *args: Any, **kwargs: Any) -> forms.Form:
        form = super().form(*args, **kwargs)
        if not self.several_primitives:
            del form.fields["group"], form.fields["primitive"]
        return form

    def ask(self) -> Question:
        text = gettext("From now on it gets a copy of whatever is published to the topic.")
        return Question(
            self.label, text, initial={"group": DEFAULT_NAME, "primitive": DEFAULT_NAME} | self.narrowing
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        primitive = get_primitive(data.get("primitive"), group=data.get("group"), using=self.scope.using)
        if not primitive.topics.subscribe(data["topic"], data["queue"]):
            return Outcome(gettext("%(queue)s was subscribed to %(topic)s already.") % data, ok=False)
        return gettext("%(queue)s is subscribed to %(topic)s.") % data


class Unsubscribe(PrimitiveAction, section=models.Subscription, name="remove"):
    permission, label, destructive = "delete_subscription", _("Unsubscribe"), True

    def ask(self) -> Question:
        queue = scopes.label(self.primitive.id, self.name, self.param("name") or "")
        names = {"queue": queue, "topic": self.param("topic")}
        title = gettext("Unsubscribe %(queue)s from %(topic)s?") % names
        return Question(title, gettext("The queue keeps the jobs that it has."))

    def run(self, plan: Plan, **data: Any) -> Result:
        if not self.primitive.topics.unsubscribe(self.param("topic") or "", self.param("name") or ""):
            return Outcome(gettext("Nothing was changed: the queue was not subscribed."), ok=False)
        return gettext("Unsubscribed.")
