"""One queue: its charts, its hold and its limits."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from django import forms
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin import charts
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.overview import describe
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import health, stats
from django_plaxqueue.client.primitive import get_primitive
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.templatetags.plaxqueue import local
from django_plaxqueue.values import scalars

#: For each span of time: its label, the roll-ups' step, that step in words, and how to write a time.
SPANS = {
    "15m": (_("15 minutes"), 15, _("15 seconds"), "H:i:s"),
    "hour": (_("Hour"), 60, _("one minute"), "H:i"),
    "day": (_("Day"), 1800, _("30 minutes"), "H:i"),
    "week": (_("Week"), 10_800, _("3 hours"), "D H:i"),
}


def named_queue(screen: Screen, name: str | None = None) -> Queue:
    scope, given = screen.target
    if not scope.primitive or not (name := name or given):
        raise InvalidArgument(gettext("Choose a queue on the overview."))
    primitive = get_primitive(str(scope.primitive), group=scope.group, using=scope.using)
    primitive.info()
    return primitive.queue(name)


class QueuePage(Screen, section=models.Overview, name="queue"):
    template = "queue"

    def context(self) -> dict[str, Any]:
        queue, scope = named_queue(self), self.target[0]
        span = scalars.choice(self.param("span") or "hour", "span", SPANS)
        _label, step, step_name, time_format = SPANS[span]
        standing = stats.survey(scope, queue.name)
        problems = [each for each in health.problems_in(scope, standing) if each.queue in (queue.name, None)]
        cap = self.cap(1)
        spans = rollups.series(queue._address(), step)
        return {
            "title": self.param("queue"),
            "problems": describe(self, problems, {each.key: str(each) for each in standing}),
            "depth": next(iter(stats.measure(scope.using, standing, cap)), None),
            "cap": cap,
            "settings": queue.settings(),
            "spans": {name: each[0] for name, each in SPANS.items()},
            "span": span,
            "step": step_name,
            "charts": charts.of_queue(spans, time_format),
            "times": [local(spans[len(spans) * n // 4].start, time_format) for n in range(4)],
        }


class QueueAction(Action):
    """On the queue that the URL names, or else on every queue of its primitive."""

    @cached_property
    def names(self) -> list[str]:
        scope, name = self.target
        if not scope.primitive:
            raise InvalidArgument(gettext("Choose a queue on the overview."))
        return [name] if name else [each.queue for each in stats.survey(scope)]

    def question(self, title: str, text: str) -> Question:
        title %= self.param("queue") or ngettext("%d queue", "%d queues", len(self.names)) % len(self.names)
        return Question(title, text, plan={"queues": self.names} if self.names else None)

    def back(self) -> str:
        return self.link("overview_queue" if self.param("queue") else self.home, queue=self.param("queue"))


class Hold(QueueAction, section=models.Overview, name="hold"):
    permission, label = "hold_queue", _("Hold")

    class Form(forms.Form):
        duration = forms.CharField(
            label=_("Release after"),
            required=False,
            help_text=_("Such as 10m. Left empty, you release it. A longer hold that is in force stays."),
        )

    def ask(self) -> Question:
        text = gettext("Sends are still accepted and running jobs finish, but no more are delivered.")
        return self.question(gettext("Hold %s?"), text)

    def run(self, plan: Plan, **data: Any) -> Result:
        for name in plan["queues"]:
            named_queue(self, name).hold(data["duration"] or None)
        return gettext("On hold. Nothing more is delivered.")


class Release(QueueAction, section=models.Overview, name="release"):
    permission, label = "release_queue", _("Release")

    def ask(self) -> Question:
        return self.question(gettext("Release %s?"), gettext("The jobs that are due are delivered at once."))

    def run(self, plan: Plan, **data: Any) -> Result:
        for name in plan["queues"]:
            named_queue(self, name).release()
        return gettext("Released. Jobs are delivered again.")


class Limits(QueueAction, section=models.Overview, name="limits"):
    permission, label = "configure_queue", _("Change limits")

    class Form(forms.Form):
        max_in_flight = forms.IntegerField(
            label=_("Jobs at once"),
            required=False,
            min_value=1,
            help_text=_("Left empty, there is no limit."),
        )
        rate = forms.CharField(
            label=_("Rate"), required=False, empty_value=None, help_text=_("Such as 100/1m, or empty.")
        )
        reset = forms.BooleanField(
            label=_("Ignore these, and use the limits in the settings"), required=False
        )

    def ask(self) -> Question:
        title = gettext("Limits of %s") % self.param("queue")
        text = gettext("They hold across all workers, from the next claim on.")
        return Question(title, text, initial=asdict(named_queue(self).settings()))

    def run(self, plan: Plan, **data: Any) -> Result:
        named_queue(self).configure(**({"reset": True} if data["reset"] else data))
        return gettext("The limits were changed.")
