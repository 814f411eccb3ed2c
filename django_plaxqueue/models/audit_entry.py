from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import ListField, Table


class AuditEntry(Table):
    """One change of state. It never holds a body, a result, an error's text or a receipt."""

    at = models.DateTimeField(db_default=Now())
    actor = models.TextField()
    action = models.TextField()
    primitive_id = models.UUIDField(null=True)
    queue = models.CharField(max_length=80, null=True)
    job_ids = ListField(of="bigint", db_default="{}")
    detail = models.JSONField(null=True)

    class Meta(Table.Meta):
        db_table = "plaxqueue_audit_entry"
        default_permissions = ("view",)
        verbose_name_plural = "audit entries"
        indexes = [models.Index(fields=["at"], name="plaxqueue_audit_at")]
