"""One queue: its charts, its hold and its limits."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpResponseBase
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin import charts
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.fields import DurationField, RateField
from django_plaxqueue.admin.overview import describe, is_capped
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import health, stats
from django_plaxqueue.client.primitive import get_primitive
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import table
from django_plaxqueue.store.jobs import limits
from django_plaxqueue.store.queries import rollups, tenant_backlogs
from django_plaxqueue.store.queries.metrics import QueueSummary
from django_plaxqueue.store.queries.scopes import QueueName, Scope
from django_plaxqueue.templatetags.plaxqueue import local
from django_plaxqueue.values import scalars
from django_plaxqueue.values.limits import NAMES
from django_plaxqueue.values.scalars import DEFAULT_NAME

TENANTS_SHOWN = 10


def scope_of_queue(screen: Screen) -> Scope:
    """The one primitive that the URL means. With a bare name and no narrowing, it is the default one."""
    scope, name = screen.target
    if name and not scope.primitive and scope.group in (None, DEFAULT_NAME):
        return Scope(scope.using, DEFAULT_NAME, DEFAULT_NAME)
    if not scope.primitive:
        raise InvalidArgument(gettext("Choose a queue on the overview."))
    return scope


def named_queue(screen: Screen, name: str | None = None) -> Queue:
    scope = scope_of_queue(screen)
    if not (name := name or screen.target[1]):
        raise InvalidArgument(gettext("Choose a queue on the overview."))
    primitive = get_primitive(str(scope.primitive), group=scope.group, using=scope.using)
    primitive.info()
    return primitive.queue(name)


class QueuePage(Screen, section=models.Overview, name="queue"):
    template, live = "queue", True

    def context(self) -> dict[str, Any]:
        queue, scope = named_queue(self), scope_of_queue(self)
        span = scalars.choice(self.param("span") or "hour", "span", charts.PERIODS)
        period, address = charts.PERIODS[span], queue._address()
        name = QueueName(address.primitive, str(scope.group), str(scope.primitive), queue.name)
        context = {"title": str(name), "queue": name, "settings": queue.settings()}
        if not (summaries := stats.survey(scope, queue.name)):
            return context
        problems = [each for each in health.problems_in(scope, summaries) if each.queue in (queue.name, None)]
        cap, spans = self.cap(1), rollups.series(address, period.step)
        [depth] = stats.measure(scope.using, summaries, cap)
        return context | {
            "problems": describe(self, problems),
            "depth": depth,
            "tenants": tenant_backlogs.backlogs(address, TENANTS_SHOWN, cap),
            "cap": cap,
            "capped": is_capped(depth, cap),
            "periods": charts.PERIODS,
            "span": span,
            "step": period.step_name,
            "charts": charts.of_queue(spans, period.time_format),
            "times": [local(spans[len(spans) * n // 4].start, period.time_format) for n in range(4)],
            "first": spans[0].start,
            "last": summaries[0].now,
        }


class QueueAction(Action):
    """On the queue that the URL names or one of its tenants, or else on every queue of its primitive."""

    @property
    def tenant(self) -> str | None:
        return self.param("tenant")

    @property
    def subject(self) -> str | None:
        if not self.tenant:
            return self.param("queue")
        text = (
            gettext("each tenant of %(queue)s")
            if self.tenant == "*"
            else gettext("tenant %(tenant)s of %(queue)s")
        )
        return text % {"tenant": self.tenant, "queue": self.param("queue")}

    @property
    def on_one_queue(self) -> bool:
        return bool(self.target[1] or self.tenant)

    @cached_property
    def summaries(self) -> list[QueueSummary]:
        return stats.survey(scope_of_queue(self), self.target[1])

    def question(self, title: str, text: str, names: list[str]) -> Question:
        title %= self.subject or ngettext("%d queue", "%d queues", len(names)) % len(names)
        return Question(title, text, plan={"queues": names} if names else None)

    def default_back(self) -> str:
        return self.link("overview_queue" if self.param("queue") else self.home, queue=self.param("queue"))


class Hold(QueueAction, section=models.Overview, name="hold"):
    permission, label = "hold_queue", _("Hold")

    class Form(forms.Form):
        duration = DurationField(
            label=_("Release after"),
            required=False,
            help_text=_("Such as 10m. Left empty, you release it. A longer hold that is in force stays."),
        )

    def ask(self) -> Question:
        names = [named_queue(self).name] if self.on_one_queue else [each.queue for each in self.summaries]
        text = gettext("Sends are still accepted and running jobs finish, but no more are delivered.")
        return self.question(gettext("Hold %s?"), text, names)

    def run(self, plan: Plan, **data: Any) -> Result:
        for name in plan["queues"]:
            named_queue(self, name).hold(data["duration"], tenant=self.tenant)
        return gettext("On hold. Nothing more is delivered.")


class Release(QueueAction, section=models.Overview, name="release"):
    permission, label = "release_queue", _("Release")

    def ask(self) -> Question:
        if self.on_one_queue:
            queue = named_queue(self)
            held = [queue.name] if queue.settings(tenant=self.tenant).held else []
        else:
            held = [each.queue for each in self.summaries if each.held]
        if held:
            return self.question(
                gettext("Release %s?"), gettext("The jobs that are due are delivered at once."), held
            )
        why = (
            gettext("There is no hold on %s.") % self.subject
            if self.subject
            else gettext("No queue here is on hold.")
        )
        return Question(gettext("Nothing to release"), why, plan=None)

    def run(self, plan: Plan, **data: Any) -> Result:
        for name in plan["queues"]:
            named_queue(self, name).release(tenant=self.tenant)
        return gettext("Released. Jobs are delivered again.")


class Limits(QueueAction, section=models.Overview, name="limits"):
    """The plan has the values that the form began with. Only those that differ from them are stored."""

    template = "limits"
    permission, label = "configure_queue", _("Change limits")

    class Form(forms.Form):
        max_in_flight = forms.IntegerField(
            label=_("Jobs at once"),
            required=False,
            min_value=1,
            max_value=scalars.MAX_INT,
            help_text=_("Left empty, there is no limit."),
        )
        rate = RateField(label=_("Rate"), required=False, help_text=_("Such as 100/1m, or empty."))
        reset = forms.BooleanField(
            label=_("Ignore these, and use the limits in the settings"), required=False
        )

    def ask(self) -> Question:
        title = gettext("Limits of %s") % self.subject
        text = gettext(
            "They hold across all workers, from the next claim on. Only what you change is stored."
        )
        in_force = named_queue(self).settings(tenant=self.tenant)
        shown = {name: getattr(in_force, name) for name in NAMES}
        return Question(title, text, plan=shown, initial=shown)

    def has_changed(self, plan: Plan) -> bool:
        return False

    def ask_again(self, form: forms.Form, refused: Plan) -> HttpResponseBase:
        return self.confirm(self.ask(), form, refused)

    def confirmation_context(self, plan: Plan | None) -> dict[str, Any]:
        queue = named_queue(self)
        address = queue._address()
        if not self.tenant:
            defaults, rows = limits.effective(queue.name, None), table(models.QueueState, address.using)
        else:
            rows = table(models.TenantState, address.using).filter(tenant=self.tenant)
            each = None if self.tenant == "*" else asdict(queue.settings(tenant="*"))
            defaults = limits.effective_for_tenant(queue.name, each, None)
        rows = rows.filter(primitive_id=address.primitive, queue=queue.name)
        stored = rows.values_list("limits", flat=True).first() or {}
        labels = {name: self.Form.base_fields[name].label for name in NAMES}
        return {
            "limits": [(labels[name], defaults[name], name in stored, stored.get(name)) for name in NAMES]
        }

    def run(self, plan: Plan, **data: Any) -> Result:
        changes = (
            {"reset": True}
            if data["reset"]
            else {name: data[name] for name in NAMES if data[name] != plan[name]}
        )
        if not changes:
            return Outcome(gettext("Nothing was stored: you changed no limit."), ok=False)
        named_queue(self).configure(**changes, tenant=self.tenant)
        return gettext("The limits were changed.")
