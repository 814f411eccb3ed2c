"""The audit log."""

from typing import Any

from django.db.models import Q
from django.utils.translation import gettext as _

from django_plaxqueue import models
from django_plaxqueue.admin.screen import PAGE, Screen
from django_plaxqueue.client import audit as entries
from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.models.audit_entry import BY_PEOPLE, OPERATOR_ACTIONS
from django_plaxqueue.store.queries import audit, scopes
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE

#: A condition, and whether the index of operators' entries has all that meet it.
Filter = tuple[Q, bool]


class AuditLog(Screen, section=models.AuditEntry):
    template, needs_primitive = "audit", False

    def context(self) -> dict[str, Any]:
        scope, queue = self.target
        names, history = audit.primitives(scope), audit.History(Q())
        if scope.primitive and not names:
            raise self.no_primitive()
        actors, actions = audit.recent_names(scope.using)
        if job := self.param("job"):
            history = audit.history(scope.using, job_number(scope.using, job.removeprefix("#"), _("The job")))
        filters = [self._actor(), self._action(), (BY_PEOPLE, True) if self.param("people") else (Q(), False)]
        where = Q(history.where, *(condition for condition, _indexed in filters))
        if scope.narrowed:
            where &= audit.in_scope(scope)
        if queue:
            where &= Q(queue__iexact=queue) | Q(action="export", detail__queue=queue)
        window = audit.HISTORY_WINDOW if job else self.window
        scan = None if any(indexed for _condition, indexed in filters) else window
        after = self.param("after") or history.before_id
        page = entries.page(scope.using, where, PAGE, after, since=history.since, scan=scan)
        rows = [(entry, self._place(entry, names)) for entry in page]
        return {"rows": rows, "after": page.next, "actors": actors, "actions": actions}

    def _actor(self) -> Filter:
        """A person is found by their user name alone, too."""
        if not (text := self.param("actor")):
            return Q(), False
        named = Q(actor__iexact=text) | Q(actor__iexact=f"admin {text}") | Q(actor__iexact=f"command {text}")
        if audit.log(self.scope.using).filter(BY_PEOPLE & named).order_by("-id").values("id").first():
            return BY_PEOPLE & named, True
        return Q(actor__iexact=text), False

    def _action(self) -> Filter:
        """An operator's action is found by its first word, too: `revoke` finds `revoke_token`."""
        if not (text := (self.param("action") or "").lower().replace(" ", "_")):
            return Q(), False
        named = [name for name in OPERATOR_ACTIONS if text in (name, name.partition("_")[0])]
        # "delete" and "release" are also actions of workers, which the operators' index does not have.
        if text in ("delete", "release") or not named:
            return Q(action__in=[text, *named]), False
        return Q(action__in=named), True

    def _place(self, entry: entries.AuditRecord, names: dict[Any, str]) -> str:
        detail, id = entry.detail or {}, entry.primitive_id
        if id is None:
            return _("Group %s") % detail["group"] if "group" in detail else ""
        primitive = names.get(id, str(id))
        if queue := entry.queue or detail.get("queue"):
            return scopes.label(id, primitive, queue)
        return _("All queues") if id == DEFAULT_PRIMITIVE and not self.several_primitives else primitive
