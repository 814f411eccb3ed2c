import uuid
from typing import Any

from django.db import migrations, models
from django.db.models.expressions import RawSQL

from django_plaxqueue.migrations._operations import AddColumn, AddIndexConcurrently, AddTable


def table(name: str, db_table: str, fields: list[Any], **options: Any) -> AddTable:
    """A table whose rows each belong to one tenant of one queue."""
    return AddTable(
        name=name,
        fields=[
            (
                "id",
                models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
            ),
            ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
            ("queue", models.CharField(max_length=80)),
            ("tenant", models.CharField(max_length=200)),
            *fields,
        ],
        options={
            "db_table": db_table,
            "abstract": False,
            "default_permissions": (),
            "required_db_vendor": "postgresql",
            **options,
        },
    )


def one_for_each_tenant(name: str) -> list[models.UniqueConstraint]:
    return [models.UniqueConstraint(fields=["primitive_id", "queue", "tenant"], name=name)]


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_plaxqueue", "0002_leases_and_schedules")]

    operations = [
        table(
            "Turn",
            "plaxqueue_turn",
            [
                ("is_task", models.BooleanField()),
                ("priority", models.SmallIntegerField()),
                ("due_at", models.DateTimeField()),
            ],
            indexes=[
                models.Index(
                    fields=["primitive_id", "queue", "is_task", "priority", "due_at", "tenant"],
                    name="plaxqueue_turn_order",
                ),
                models.Index(
                    RawSQL("primitive_id::text || queue || ' ' || tenant", (), models.TextField()),
                    condition=models.Q(due_at__gt=RawSQL("'epoch'::timestamptz", ())),
                    name="plaxqueue_turn_line",
                ),
            ],
        ),
        table(
            "TenantState",
            "plaxqueue_tenant_state",
            [
                ("held", models.BooleanField(db_default=False)),
                ("held_until", models.DateTimeField(null=True)),
                ("limits", models.JSONField(db_default={})),
            ],
            constraints=one_for_each_tenant("plaxqueue_tenant_state_name"),
        ),
        table(
            "TenantRate",
            "plaxqueue_tenant_rate",
            [("deliveries", models.JSONField()), ("expires_at", models.DateTimeField())],
            constraints=one_for_each_tenant("plaxqueue_tenant_rate_name"),
        ),
        AddColumn("keycheck", "tenant", models.CharField(max_length=200, null=True)),
        AddIndexConcurrently(
            "keycheck",
            models.Index(
                fields=["primitive_id", "queue", "tenant", "due_at"],
                condition=models.Q(tenant__isnull=False),
                name="plaxqueue_key_check_tenant",
            ),
        ),
    ]
