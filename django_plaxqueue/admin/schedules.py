"""Schedules: list, pause, resume, run now and delete."""

from typing import Any, ClassVar

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client import health, saved_schedules, schedules
from django_plaxqueue.values import scalars


class Schedules(Screen, section=models.Schedule):
    template, live = "schedules", True

    def context(self) -> dict[str, Any]:
        scope, after, text = self.target[0], self.param("after"), self.param("q")
        page = health.schedules_in(scope, PAGE, after, containing=text)
        # However many schedules there are, those in trouble are on the first page.
        overdue = [] if after else health.schedules_in(scope, PAGE, containing=text, overdue=True).data
        shown = {each.name: each for each in [*overdue, *page]}
        return {
            "rows": [(each, self.name_of(each)) for each in shown.values()],
            "after": page.next,
            "q": text,
        }


class ScheduleAction(Action):
    call: ClassVar[Any]
    asked: ClassVar[Any]
    text: ClassVar[Any]
    told: ClassVar[Any]
    #: By whether the schedule is paused, why there is nothing to do.
    needless: ClassVar[dict[bool, Any]] = {}

    def ask(self) -> Question:
        stored = schedules.find(self.scope.using, scalars.name(self.param("name") or "", "schedule"))
        if why := self.needless.get(stored.paused):
            return Question(gettext("Nothing to do"), why % stored.name, plan=None)
        return Question(self.asked % stored.name, self.text)

    def run(self, plan: Plan, **data: Any) -> Result:
        type(self).call(self.param("name"), self.scope.using)
        return str(self.told % self.param("name"))


class Pause(ScheduleAction, section=models.Schedule, name="pause"):
    permission, label, call = "pause_schedule", _("Pause"), schedules.pause_schedule
    asked, told, needless = _("Pause %s?"), _("Paused %s."), {True: _("%s is paused already.")}
    text = _("It sends no job until it is resumed, whatever is deployed meanwhile.")


class Resume(ScheduleAction, section=models.Schedule, name="resume"):
    permission, label, call = "resume_schedule", _("Resume"), schedules.resume_schedule
    asked, told, needless = _("Resume %s?"), _("Resumed %s."), {False: _("%s is not paused.")}
    text = _("It goes on from its next slot. Those that passed during the pause get no job.")


class Run(ScheduleAction, section=models.Schedule, name="run"):
    permission, label, asked = "run_schedule", _("Run now"), _("Run %s now?")
    text = _("One job is sent at once. The next run stays where it is.")

    def run(self, plan: Plan, **data: Any) -> Result:
        name = self.param("name") or ""
        sent = schedules.run_schedule(name, self.scope.using)
        if sent.duplicate:
            told = gettext("Nothing was sent for %s: an unfinished job holds its dedupe key.")
            return Outcome(told % name, ok=False, jobs=[sent.id])
        return Outcome(gettext("Sent the job of %s.") % name, jobs=[sent.id])


class Remove(ScheduleAction, section=models.Schedule, name="remove"):
    permission, label, call = "delete_schedule", _("Delete"), saved_schedules.delete_schedule
    asked, told, destructive = _("Delete %s?"), _("Deleted %s."), True
    text = _("It sends no more jobs. Those that it has sent stay.")
