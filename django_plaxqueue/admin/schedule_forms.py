"""Adding and editing a saved schedule. A timing is saved only once its next slots have been shown."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models, schedule_text
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.fields import (
    NAME_HELP,
    CheckedField,
    DurationField,
    JSONField,
    NameField,
    QueueField,
)
from django_plaxqueue.admin.scoped import split_queue
from django_plaxqueue.client import saved_schedules
from django_plaxqueue.client.primitive import get_primitive
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, NotFound
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.queries import scopes
from django_plaxqueue.values.cron import Timing
from django_plaxqueue.values.cron import parse as parse_timing
from django_plaxqueue.values.messages import OPTIONS, SCHEDULE_OPTIONS
from django_plaxqueue.values.scalars import DEFAULT_NAME

SLOTS_SHOWN = 5


def _text(label: Any, help_text: Any, check: Callable[[str], object]) -> CheckedField:
    return CheckedField(lambda text, _label: check(text), label=label, help_text=help_text, required=False)


def _json(label: Any, help_text: Any = "", rows: int = 1) -> JSONField:
    return JSONField(label=label, help_text=help_text, required=False, rows=rows)


def _option(name: str) -> CheckedField:
    label = name.replace("_", " ").capitalize()
    option = replace(OPTIONS[name], name=label)  # So that an error names the field.
    return _text(label, option.help, lambda text: option.check(schedule_text.parse_option(option, text)))


class ScheduleForm(forms.Form):
    cron = _text(
        _("Cron expression"),
        _("Minute, hour, day, month and weekday, such as 0 7 * * mon."),
        lambda text: parse_timing(text, None, None),
    )
    timezone = _text(
        _("Time zone"),
        _("For cron, such as Europe/Berlin. Empty is the site's."),
        lambda text: parse_timing("@daily", None, text),
    )
    every = DurationField(label=_("Or an interval"), help_text=_("Such as 15m."), required=False)
    queue = QueueField(
        label=_("Queue"),
        help_text=_("For a task, empty is its own."),
        required=False,
    )
    body = _json(_("Body, as JSON"), rows=3)
    task = _text(
        _("Or a task"), _("Its dotted path, such as shop.tasks.send_report."), schedule_text.task_named
    )
    args = _json(_("Arguments"), _('A JSON list, such as [7, "pdf"].'))
    kwargs = _json(_("Keyword arguments"), _('A JSON object, such as {"limit": 50}.'))
    missed = forms.ChoiceField(
        label=_("After an outage, send"),
        initial="one",
        choices=[
            ("one", _("one job, for the latest slot")),
            ("all", _("a job for each missed slot")),
            ("none", _("nothing")),
        ],
    )
    overlap = forms.BooleanField(
        label=_("Send while the last job is unfinished"), required=False, initial=True
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in SCHEDULE_OPTIONS:
            self.fields[name] = _option(name)

    def main_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in SCHEDULE_OPTIONS]

    def option_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in SCHEDULE_OPTIONS]

    def has_options(self) -> bool:
        return any(field.value() for field in self.option_fields())


class SaveSchedule(Action):
    """The plan holds the timing and the queue that the page has shown."""

    template = "schedule_form"
    errors_at = {NotFound: "queue"}

    def form(self, *args: Any, **kwargs: Any) -> forms.Form:
        form = super().form(*args, **kwargs)
        if self.several_primitives:
            queue = form.fields["queue"]
            queue.help_text = f"{gettext('A name, or group/primitive/name.')} {queue.help_text}"
        return form

    def has_changed(self, plan: Plan) -> bool:
        return False

    def save(self, name: str, plan: Plan, texts: dict[str, Any]) -> Result:
        declaration = schedule_text.parse(name, texts, self._queue(texts["queue"]))
        using, definition = saved_schedules.check(declaration)
        if using != self.scope.using:
            raise InvalidArgument(gettext("That task's jobs go to database %s.") % using)
        if (shown := self.plan_for(definition)) != plan:
            return self.confirm(self.ask(), self.form(self.request.POST), shown)
        saved_schedules.save(declaration)
        return gettext("Saved %s.") % name

    def plan_for(self, definition: dict[str, Any]) -> Plan:
        using = self.scope.using
        primitive = get_primitive(id=saved_schedules.primitive_of(using, definition), using=using)
        queue = scopes.label(primitive.id, primitive.full_name, definition["queue"])
        return {"timing": definition["timing"], "queue": queue}

    def confirmation_context(self, plan: Plan | None) -> dict[str, Any]:
        if not plan:
            return {}
        timing = Timing(**plan["timing"])
        zone = ZoneInfo(timing.timezone) if timing.timezone else timezone.get_current_timezone()
        slots = islice(timing.after(read.now(self.scope.using)), SLOTS_SHOWN)
        return {"timing": timing, "queue": plan["queue"], "slots": [slot.astimezone(zone) for slot in slots]}

    def _queue(self, text: str | None) -> Queue | None:
        if text is None:
            return None
        place, name = split_queue(text)
        group, primitive = place or (DEFAULT_NAME, DEFAULT_NAME)
        return get_primitive(primitive, group=group, using=self.scope.using).queue(name)


class Create(SaveSchedule, section=models.Schedule, name="create"):
    permission, label = "add_schedule", _("Add a schedule")
    errors_at = {**SaveSchedule.errors_at, AlreadyExists: "name"}

    class Form(ScheduleForm):
        name = NameField(label=_("Name"), help_text=NAME_HELP)
        field_order = ["name"]

    def ask(self) -> Question:
        scope = self.scope
        return Question(
            self.label, initial={"queue": scope.primitive and f"{scope.group}/{scope.primitive}/"}
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        # Replacing one takes another permission.
        if store.named(self.scope.using, data["name"]):
            raise AlreadyExists(gettext("There is a schedule named %s already.") % data["name"])
        return self.save(data["name"], plan, data)


class Edit(SaveSchedule, section=models.Schedule, name="edit"):
    permission, label, Form = "change_schedule", _("Edit"), ScheduleForm

    @cached_property
    def stored(self) -> store.Stored:
        return saved_schedules.find_saved(self.scope.using, self.param("name") or "")

    @property
    def version(self) -> str:
        return hashlib.sha256(json.dumps(self.stored.definition, sort_keys=True).encode()).hexdigest()

    def plan_for(self, definition: dict[str, Any]) -> Plan:
        return super().plan_for(definition) | {"version": self.version}

    def has_changed(self, plan: Plan) -> bool:
        return bool(plan["version"] != self.version)

    def ask(self) -> Question:
        plan = self.plan_for(self.stored.definition)
        initial = schedule_text.unparse(self.stored.definition) | {"queue": plan["queue"]}
        text = gettext("Nothing here is redacted.")
        return Question(gettext("Edit schedule %s") % self.stored.name, text, plan=plan, initial=initial)

    def run(self, plan: Plan, **data: Any) -> Result:
        return self.save(self.stored.name, plan, data)
