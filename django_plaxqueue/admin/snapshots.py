"""Snapshots: take, restore and delete."""

from functools import cached_property
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Plan, Question, Result
from django_plaxqueue.admin.fields import NameField
from django_plaxqueue.admin.primitives import PrimitiveAction
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client.primitive import Primitive, get_primitive
from django_plaxqueue.errors import AlreadyExists
from django_plaxqueue.templatetags.plaxqueue import number


class Snapshots(Screen, section=models.Snapshot):
    template = "snapshots"

    def context(self) -> dict[str, Any]:
        page = self.numbered(self.rows(models.Snapshot).order_by("-id"))
        return {"page": page, "rows": [(row, self.primitives.get(row.primitive_id)) for row in page]}


class Take(PrimitiveAction, section=models.Snapshot, name="create"):
    permission, label = "create_snapshot", _("Snapshot")
    errors_at = {AlreadyExists: "name"}

    class Form(forms.Form):
        name = NameField(label=_("Name"), required=False, help_text=_("Left empty, it is the time."))

    @cached_property
    def primitive(self) -> Primitive:
        """With no id, the one that the screens are narrowed to, or else the default one."""
        if self.param("id"):
            return super().primitive
        return get_primitive(self.param("primitive"), group=self.param("group"), using=self.scope.using)

    def ask(self) -> Question:
        text = gettext("It records every job of every queue at one instant. Workers carry on meanwhile.")
        question = Question(
            gettext("Take a snapshot of %s?") % self.subject, text, plan={"id": str(self.primitive.id)}
        )
        if self.several_primitives and not self.param("id") and self.permitted("primitive_changelist"):
            question.instead = (
                gettext("Choose another primitive"),
                self.link("primitive_changelist", primitive=None),
            )
        return question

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

    class Form(forms.Form):
        anyway = forms.BooleanField(label=_("Restore even if these numbers have changed"), required=False)

    def ask(self) -> Question:
        preview = self.primitive.preview_restore(self.snapshot)
        counts = [
            (gettext("Unfinished jobs sent since, which will be lost"), preview.dropped_unfinished),
            (
                gettext("Finished jobs sent since, which will be dropped"),
                preview.dropped - preview.dropped_unfinished,
            ),
            (gettext("Jobs finished since, which will run again"), preview.rerun),
            (
                gettext("Jobs replayed or removed since, which will be dead or done as they were"),
                preview.reverted,
            ),
            (gettext("Jobs that will get their earlier body back"), preview.rewritten),
            (gettext("Jobs in the snapshot"), preview.restored),
        ]
        busy = gettext("Work is not paused, so these numbers can change. If they do, you are asked again.")
        return Question(
            gettext("Restore %(primitive)s to %(name)s?")
            % {"primitive": self.subject, "name": self.snapshot},
            gettext("All jobs there are replaced. A job that is running now cannot be settled afterwards."),
            "" if self.primitive.paused else busy,
            counts,
            plan={"counts": [count for _label, count in counts]},
        )

    def has_changed(self, plan: Plan) -> bool:
        return not self.request.POST.get("anyway") and super().has_changed(plan)

    def run(self, plan: Plan, **data: Any) -> Result:
        return gettext("Restored. Jobs put back: %s.") % number(self.primitive.restore(self.snapshot))


class Delete(SnapshotAction, section=models.Snapshot, name="remove"):
    permission, label = "delete_snapshot", _("Delete")

    def ask(self) -> Question:
        text = gettext("The jobs that are in %s now are not touched.") % self.subject
        return Question(gettext("Delete snapshot %s?") % self.snapshot, text)

    def run(self, plan: Plan, **data: Any) -> Result:
        self.primitive.delete_snapshot(self.snapshot)
        return gettext("Deleted %s.") % self.snapshot
