"""Tokens for the HTTP API: make and revoke."""

from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models
from django_plaxqueue.admin.actions import Action, Plan, Question, Result
from django_plaxqueue.admin.primitives import NameForm
from django_plaxqueue.admin.screen import Screen
from django_plaxqueue.client import tokens
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.db.database import table
from django_plaxqueue.values import scalars


class Tokens(Screen, section=models.Token):
    template = "tokens"

    def context(self) -> dict[str, Any]:
        found = tokens.list_tokens(self.scope.group, using=self.scope.using)
        return {"page": self.numbered(sorted(found, key=lambda token: (token.status != "active", -token.id)))}


class Create(Action, section=models.Token, name="create"):
    permission, label = "create_token", _("Create a token")

    class Form(NameForm):
        scopes = forms.MultipleChoiceField(
            label=_("Scopes"),
            choices=[(name, name) for name in tokens.SCOPES],
            widget=forms.CheckboxSelectMultiple,
        )
        topics = forms.CharField(
            label=_("Topics"),
            required=False,
            help_text=_("Those that it may use, with commas. Topics cross groups."),
        )
        expires_in = forms.CharField(
            label=_("Expires after"),
            required=False,
            empty_value=None,
            help_text=_("Such as 90d, or empty for never."),
        )

    def ask(self) -> Question:
        initial = {"group": self.scope.group or scalars.DEFAULT_NAME, "scopes": list(tokens.DEFAULT_SCOPES)}
        return Question(
            self.label, gettext("It lets a program use one group's queues over HTTP."), initial=initial
        )

    def run(self, plan: Plan, **data: Any) -> Result:
        data["topics"] = data["topics"].replace(",", " ").split()
        token, secret = tokens.create_token(**data, using=self.scope.using)
        # In this answer alone: a message would put it in a cookie or the session.
        return self.render("secret", {"title": gettext("Token %s") % token.name, "secret": secret})


class Revoke(Action, section=models.Token, name="revoke"):
    permission, label, destructive = "revoke_token", _("Revoke"), True

    def ask(self) -> Question:
        for token in table(models.Token, self.scope.using).filter(id__in=self.ids()):
            text = gettext("Every request that uses it is refused from now on. This cannot be undone.")
            return Question(gettext("Revoke token %s?") % token.name, text, plan={"id": token.id})
        raise NotFound(gettext("There is no such token."))

    def run(self, plan: Plan, **data: Any) -> Result:
        tokens.revoke_token(plan["id"], using=self.scope.using)
        return gettext("The token is revoked.")
