from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from django_plaxqueue.models.base import ListField, Table

#: The actions of operators, as against those of senders and workers.
OPERATOR_ACTIONS = """
    cancel configure create create_token delete_primitive delete_schedule delete_snapshot discard export fork
    hold mend pause pause_schedule release_hold replay_archived requeue restore resume resume_schedule
    revoke_token snapshot subscribe unsubscribe""".split()  # noqa: SIM905
BY_PEOPLE = Q(actor__startswith="admin ") | Q(actor__startswith="command ")
BY_OPERATORS = BY_PEOPLE | Q(action__in=OPERATOR_ACTIONS)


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
        indexes = [
            models.Index(fields=["at"], name="plaxqueue_audit_at"),
            # Partial, so that sends and settles write nothing to it.
            models.Index(fields=["id"], condition=BY_OPERATORS, name="plaxqueue_audit_operators"),
        ]
