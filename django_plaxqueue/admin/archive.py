"""The archive: listing it, and sending its jobs again."""

from typing import Any

from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.store.queries import listing
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.store.queries.search import typed_id


class Archive(Screen, section=models.ArchivedJob):
    template = "archive"

    def context(self) -> dict[str, Any]:
        rows, after = self.rows(models.ArchivedJob).order_by("-id"), None
        if text := self.param("q"):
            rows = rows.filter(job_id=(typed_id(text) or [0])[0])[:PAGE]  # No job has the id 0.
        else:
            match = JobFilter(*self.target)
            ids = self.by_cursor("archive", lambda at: listing.matching_in_archive(match, PAGE, at))
            rows, after = rows.filter(id__in=ids.data), ids.next
        can_tick = bool(self.permitted("archivedjob_replay"))
        return {"rows": [(row, self.name_of(row)) for row in rows], "after": after, "can_tick": can_tick}


class Replay(Action, section=models.ArchivedJob, name="replay"):
    permission, label = "replay_archivedjob", _("Replay")

    def ask(self) -> Question:
        rows = self.rows(models.ArchivedJob).filter(id__in=self.ids()).order_by("id")
        if not (ids := list(rows.values_list("id", flat=True))):
            return Question(gettext("No jobs match"), gettext("Nothing will be changed."), plan=None)
        title = ngettext("Replay %d archived job?", "Replay %d archived jobs?", len(ids)) % len(ids)
        text = gettext("Each is sent again as a new job, without keys. The archive keeps its entry.")
        return Question(title, text, plan={"ids": ids})

    def run(self, plan: Plan, **data: Any) -> Result:
        rows = self.rows(models.ArchivedJob).filter(id__in=plan["ids"]).only("primitive_id", "queue")
        sent = [self.queue_of(row).replay_archived(row.id).id for row in rows.order_by("id")]
        return Outcome(ngettext("Sent %d new job.", "Sent %d new jobs.", len(sent)) % len(sent), jobs=sent)
