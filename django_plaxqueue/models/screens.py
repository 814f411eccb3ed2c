"""The admin's own models: its confirmations, and proxies that give screens a line in its index."""

from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from django_plaxqueue.models.base import Table
from django_plaxqueue.models.primitive import Primitive


class Confirmation(Table):
    """A confirmation page that has been submitted, kept so that a second submission does nothing."""

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField(db_default=Now())
    #: How far the action has got, and how it ended.
    state = models.JSONField(db_default={})

    class Meta(Table.Meta):
        db_table = "plaxqueue_confirmation"


class Overview(Primitive):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("overview")


class DeadLetter(Primitive):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("dead letter")
        verbose_name_plural = _("dead letters")


class TaskStats(Primitive):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
