import uuid

from django.db import migrations, models
from django.db.models.functions import Greatest

from django_plaxqueue.migrations._operations import AddColumn, AddIndexConcurrently, AddTable


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_plaxqueue", "0001_initial")]

    operations = [
        AddTable(
            name="RevokedLease",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                ("job_id", models.BigIntegerField()),
                ("token", models.TextField()),
                ("concurrency_key", models.CharField(max_length=200, null=True)),
                ("priority", models.SmallIntegerField()),
                ("lease", models.FloatField(null=True)),
                ("lease_until", models.DateTimeField()),
            ],
            options={
                "db_table": "plaxqueue_revoked_lease",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(fields=["job_id"], name="plaxqueue_revoked_job"),
                    models.Index(
                        fields=["primitive_id", "queue", "lease_until"], name="plaxqueue_revoked_until"
                    ),
                ],
            },
        ),
        AddColumn("job", "result_secret", models.TextField(null=True)),
        AddColumn("snapshotjob", "result_secret", models.TextField(null=True)),
        AddColumn("worker", "stalled", models.BooleanField(db_default=False)),
        AddColumn("job", "parked_for", models.TextField(null=True)),
        AddColumn("snapshotjob", "parked_for", models.TextField(null=True)),
        AddColumn("schedule", "saved", models.BooleanField(db_default=False)),
        AddColumn("schedule", "primitive_id", models.UUIDField(null=True)),
        AddColumn("schedule", "suspended_timing", models.JSONField(null=True)),
        AddColumn("scheduleset", "service", models.CharField(max_length=64, null=True)),
        AddColumn("scheduleset", "definitions", models.JSONField(null=True)),
        AddIndexConcurrently(
            "schedule",
            models.Index(
                Greatest("next_at", "retry_at"),
                condition=models.Q(definition__isnull=False, paused=False),
                name="plaxqueue_schedule_due",
            ),
        ),
        AddIndexConcurrently(
            "schedule", models.Index(fields=["reached_at"], name="plaxqueue_schedule_clock")
        ),
        AddIndexConcurrently(
            "schedule",
            models.Index(
                fields=["name"], condition=models.Q(saved=False), name="plaxqueue_schedule_declared"
            ),
        ),
        migrations.AlterModelOptions(
            "schedule",
            {
                "default_permissions": ("view", "add", "change", "delete"),
                "permissions": [
                    ("pause_schedule", "Can pause schedules"),
                    ("resume_schedule", "Can resume schedules"),
                    ("run_schedule", "Can run schedules now"),
                ],
            },
        ),
    ]
