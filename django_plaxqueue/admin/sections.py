"""The sections of the admin, each with a tab and a line in the site's index."""

from typing import Any

from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_plaxqueue import models

#: In the order of their tabs, each section's label and the permission to see it.
SECTIONS: dict[type[Model], tuple[Any, str]] = {
    models.Overview: (_("Overview"), "view_job"),
    models.Job: (_("Jobs"), "view_job"),
    models.DeadLetter: (_("Dead letters"), "view_job"),
    models.TaskStats: (_("Tasks"), "view_job"),
    models.ArchivedJob: (_("Archive"), "view_archivedjob"),
    models.Schedule: (_("Schedules"), "view_schedule"),
    models.Worker: (_("Workers"), "view_worker"),
    models.Primitive: (_("Primitives"), "view_primitive"),
    models.Snapshot: (_("Snapshots"), "view_snapshot"),
    models.Subscription: (_("Subscriptions"), "view_subscription"),
    models.Token: (_("Tokens"), "view_token"),
    models.AuditEntry: (_("Audit log"), "view_auditentry"),
}


def has_permission(request: HttpRequest, codename: str) -> bool:
    return request.user.has_perm(f"django_plaxqueue.{codename}")
