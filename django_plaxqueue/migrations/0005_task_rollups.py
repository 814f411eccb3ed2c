import uuid

from django.db import migrations, models
from django.db.models.functions import Now

from django_plaxqueue.migrations._operations import AddColumn, AddIndexConcurrently, AddTable


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_plaxqueue", "0004_workflows")]

    operations = [
        AddTable(
            name="Confirmation",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=Now())),
                ("state", models.JSONField(db_default={})),
            ],
            options={
                "db_table": "plaxqueue_confirmation",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        AddTable(
            name="TaskRollup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                ("step", models.IntegerField()),
                ("start", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("done", models.BigIntegerField()),
                ("retry", models.BigIntegerField()),
                ("dead", models.BigIntegerField()),
                ("lost", models.BigIntegerField()),
                ("unknown", models.BigIntegerField()),
                ("waits", models.JSONField(null=True)),
                ("runs", models.JSONField(null=True)),
                ("task", models.TextField()),
                ("error_type", models.TextField(null=True)),
            ],
            options={
                "db_table": "plaxqueue_task_rollup",
                "indexes": [models.Index(fields=["expires_at"], name="plaxqueue_task_rollup_expiry")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("step", "primitive_id", "queue", "task", "start"),
                        name="plaxqueue_task_rollup_span",
                    )
                ],
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="TaskStats",
            fields=[],
            options={
                "verbose_name": "task",
                "verbose_name_plural": "tasks",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_plaxqueue.primitive",),
        ),
        AddColumn(
            model_name="sample",
            name="error_type",
            field=models.TextField(null=True),
        ),
        AddColumn(
            model_name="sample",
            name="task",
            field=models.TextField(null=True),
        ),
        AddIndexConcurrently(
            model_name="auditentry",
            index=models.Index(
                condition=models.Q(
                    ("actor__startswith", "admin "),
                    ("actor__startswith", "command "),
                    (
                        "action__in",
                        [
                            "cancel",
                            "configure",
                            "create",
                            "create_token",
                            "delete_primitive",
                            "delete_schedule",
                            "delete_snapshot",
                            "discard",
                            "export",
                            "fork",
                            "hold",
                            "mend",
                            "pause",
                            "pause_schedule",
                            "release_hold",
                            "replay_archived",
                            "requeue",
                            "restore",
                            "resume",
                            "resume_schedule",
                            "revoke_token",
                            "snapshot",
                            "subscribe",
                            "unsubscribe",
                        ],
                    ),
                    _connector="OR",
                ),
                fields=["id"],
                name="plaxqueue_audit_operators",
            ),
        ),
    ]
