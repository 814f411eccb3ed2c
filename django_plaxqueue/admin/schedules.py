"""Schedules: pause, resume and run now. They are declared in code."""

from typing import Any, ClassVar

from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import health, schedules


class Schedules(Screen, section=models.Schedule):
    template = "schedules"

    def context(self) -> dict[str, Any]:
        page = self.numbered(sorted(health.schedules_in(self.target[0]), key=lambda each: not each.overdue))
        return {"page": page, "rows": [(each, self.name_of(each)) for each in page]}


class ScheduleAction(Action):
    call: ClassVar[Any]
    asked: ClassVar[Any]
    text: ClassVar[Any]
    told: ClassVar[Any]

    def ask(self) -> Question:
        return Question(self.asked % self.param("name"), self.text)

    def run(self, plan: Plan, **data: Any) -> Result:
        type(self).call(self.param("name"), self.scope.using)
        return str(self.told % self.param("name"))


class Pause(ScheduleAction, section=models.Schedule, name="pause"):
    permission, label, call = "pause_schedule", _("Pause"), schedules.pause_schedule
    asked, told = _("Pause %s?"), _("Paused %s.")
    text = _("It sends no job until it is resumed, whatever is deployed meanwhile.")


class Resume(ScheduleAction, section=models.Schedule, name="resume"):
    permission, label, call = "resume_schedule", _("Resume"), schedules.resume_schedule
    asked, told = _("Resume %s?"), _("Resumed %s.")
    text = _("It goes on from its next slot. Those that passed during the pause get no job.")


class Run(ScheduleAction, section=models.Schedule, name="run"):
    permission, label, call = "run_schedule", _("Run now"), schedules.run_schedule
    asked, told = _("Run %s now?"), _("Sent the job of %s.")
    text = _("One job is sent at once. The next run stays where it is.")
