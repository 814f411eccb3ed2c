"""Snapshots: take, restore and delete."""

from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Plan, Question, Result
from django_plaxqueue.admin.primitives import PrimitiveAction
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.templatetags.plaxqueue import number


class Snapshots(Screen, section=models.Snapshot):
    template = "snapshots"

    def context(self) -> dict[str, Any]:
        page = self.numbered(self.rows(models.Snapshot).order_by("-id"))
        return {"page": page, "rows": [(row, self.primitives.get(row.primitive_id)) for row in page]}


class Take(PrimitiveAction, section=models.Snapshot, name="create"):
    permission, label = "create_snapshot", _("Snapshot")

    class Form(forms.Form):
        name = forms.CharField(
            label=_("Name"), required=False, empty_value=None, help_text=_("Left empty, it is the time.")
        )

    def ask(self) -> Question:
        text = gettext("It records every job of every queue at one instant. Workers carry on meanwhile.")
        return Question(gettext("Take a snapshot of %s?") % self.name, text)

    def run(self, plan: Plan, **data: Any) -> Result:
        taken = self.primitive.snapshot(**data)
        return gettext("Took snapshot %(name)s. Jobs in it: %(count)s.") % {
            "name": taken.name,
            "count": number(taken.job_count),
        }


class SnapshotAction(PrimitiveAction):
    destructive = True

    @property
    def snapshot(self) -> str:
        return self.param("name") or ""


class Restore(SnapshotAction, section=models.Snapshot, name="restore"):
    permission, label = "restore_snapshot", _("Restore")

    def ask(self) -> Question:
        preview = self.primitive.preview_restore(self.snapshot)
        busy = gettext("The primitive is not paused, so these numbers can grow before you confirm.")
        return Question(
            gettext("Restore %(primitive)s to %(name)s?") % {"primitive": self.name, "name": self.snapshot},
            gettext("All of its jobs are replaced. A job that is running now cannot be settled afterwards."),
            "" if self.primitive.paused else busy,
            [
                (gettext("Jobs sent since, which will be dropped"), preview.dropped),
                (gettext("Jobs finished since, which will run again"), preview.rerun),
                (gettext("Jobs in the snapshot"), preview.restored),
            ],
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        return gettext("Restored. Jobs put back: %s.") % number(self.primitive.restore(self.snapshot))


class Delete(SnapshotAction, section=models.Snapshot, name="remove"):
    permission, label = "delete_snapshot", _("Delete")

    def ask(self) -> Question:
        text = gettext("The jobs that %s has now are not touched.") % self.name
        return Question(gettext("Delete snapshot %s?") % self.snapshot, text)

    def run(self, plan: Plan, **data: Any) -> Result:
        self.primitive.delete_snapshot(self.snapshot)
        return gettext("Deleted %s.") % self.snapshot
