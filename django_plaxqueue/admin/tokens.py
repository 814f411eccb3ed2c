"""Tokens for the HTTP API: make and revoke."""

from typing import Any

from django import forms
from django.utils.text import format_lazy
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Outcome, Plan, Question, Result
from django_plaxqueue.admin.fields import CheckedField, DurationField
from django_plaxqueue.admin.primitives import NameForm
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import tokens
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.db.database import table
from django_plaxqueue.values import scalars

SCOPES = {
    "read": _("See counts, jobs with their bodies, the audit log and the metrics."),
    "send": _("Send jobs, and publish to its topics."),
    "consume": _("Receive jobs with their bodies, and settle them."),
    "manage": _("Replay, cancel and purge jobs. Hold, limit, pause, restore, copy or delete queues."),
}


def _name(token: Any) -> str:
    """As the audit log has it. Two tokens may share a name."""
    return f"{token.name} #{token.id}"


def _topics(text: str | None, _label: str = "") -> list[str]:
    return tokens.topic_names((text or "").replace(",", " ").split())


class Tokens(Screen, section=models.Token):
    template, needs_primitive = "tokens", False

    def context(self) -> dict[str, Any]:
        found = tokens.list_tokens(self.scope.group, using=self.scope.using)
        found.sort(key=lambda token: (token.status != "active", -token.id))
        return {"page": self.numbered(found), "scopes": SCOPES}


class Create(Action, section=models.Token, name="create"):
    permission, label = "create_token", _("Create a token")

    class Form(NameForm):
        scopes = forms.MultipleChoiceField(
            label=_("Scopes"),
            choices=[(name, format_lazy("{}: {}", name, SCOPES[name])) for name in tokens.SCOPES],
            widget=forms.CheckboxSelectMultiple,
        )
        topics = CheckedField(
            _topics,
            label=_("Topics"),
            required=False,
            help_text=_("Those that it may use, with commas. Topics cross groups."),
        )
        expires_in = DurationField(
            label=_("Expires after"),
            required=False,
            positive=True,
            help_text=_("Such as 90d, or empty for never."),
        )

    def ask(self) -> Question:
        initial = {"group": self.scope.group or scalars.DEFAULT_NAME, "scopes": list(tokens.DEFAULT_SCOPES)}
        return Question(
            self.label, gettext("It lets a program use one group's queues over HTTP."), initial=initial
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        data["topics"] = _topics(data["topics"])
        token, secret = tokens.create_token(**data, using=self.scope.using)
        # The secret is only in this response. A message would put it in a cookie or the session.
        page = self.render("secret", {"title": gettext("Token %s") % _name(token), "secret": secret})
        again = gettext(
            "Token %s was created. Its secret is shown only once: if you missed it, revoke the token."
        )
        return Outcome(again % _name(token), page=page)


class Revoke(Action, section=models.Token, name="revoke"):
    permission, label, destructive = "revoke_token", _("Revoke"), True

    def ask(self) -> Question:
        for token in table(models.Token, self.scope.using).filter(id__in=self.ids()):
            if token.revoked_at:
                return Question(
                    gettext("Nothing to revoke"),
                    gettext("Token %s is revoked already.") % _name(token),
                    plan=None,
                )
            text = gettext("Every request that uses it is refused from now on. This cannot be undone.")
            return Question(gettext("Revoke token %s?") % _name(token), text, plan={"id": token.id})
        raise NotFound(gettext("There is no such token."))

    def run(self, plan: Plan, **data: Any) -> Result:
        tokens.revoke_token(plan["id"], using=self.scope.using)
        return gettext("The token is revoked.")
