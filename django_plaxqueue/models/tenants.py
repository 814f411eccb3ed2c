from django.db import models
from django.db.models.expressions import RawSQL

from django_plaxqueue.models.base import InQueue


class OfTenant(InQueue):
    tenant = models.CharField(max_length=200)

    class Meta(InQueue.Meta):
        abstract = True


class Turn(OfTenant):
    """When a tenant's jobs of one kind and priority are next looked at. See store/jobs/turns.py."""

    is_task = models.BooleanField()
    priority = models.SmallIntegerField()
    due_at = models.DateTimeField()

    class Meta(OfTenant.Meta):
        db_table = "plaxqueue_turn"
        indexes = [
            models.Index(
                fields=["primitive_id", "queue", "is_task", "priority", "due_at", "tenant"],
                name="plaxqueue_turn_order",
            ),
            # Finds one tenant's turns. It is on an expression, or the planner might use the index above
            # for that. Rows at the epoch are notes that have no time yet, and are left out.
            models.Index(
                RawSQL("primitive_id::text || queue || ' ' || tenant", (), models.TextField()),
                condition=models.Q(due_at__gt=RawSQL("'epoch'::timestamptz", ())),
                name="plaxqueue_turn_line",
            ),
        ]


class TenantState(OfTenant):
    """A tenant's hold and limits. Those of the tenant "*" apply to each. Most tenants have no row."""

    held = models.BooleanField(db_default=False)
    held_until = models.DateTimeField(null=True)
    limits = models.JSONField(db_default={})

    class Meta(OfTenant.Meta):
        db_table = "plaxqueue_tenant_state"
        constraints = [
            models.UniqueConstraint(
                fields=["primitive_id", "queue", "tenant"], name="plaxqueue_tenant_state_name"
            )
        ]


class TenantRate(OfTenant):
    """A tenant's recent deliveries. They are not in TenantState, whose row an open hold() may have locked."""

    #: As [epoch seconds, count].
    deliveries = models.JSONField()
    #: When the last of them leaves the rate's window.
    expires_at = models.DateTimeField()

    class Meta(OfTenant.Meta):
        db_table = "plaxqueue_tenant_rate"
        constraints = [
            models.UniqueConstraint(
                fields=["primitive_id", "queue", "tenant"], name="plaxqueue_tenant_rate_name"
            )
        ]
