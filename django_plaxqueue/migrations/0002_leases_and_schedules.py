import uuid

from django.db import migrations, models
from django.db.models.functions import Coalesce, Greatest, Now

from django_plaxqueue.migrations._operations import AddColumn, AddIndexConcurrently, AddTable
from django_plaxqueue.migrations._unique import AddUniqueConcurrently, RemoveUniqueConcurrently
from django_plaxqueue.models.base import ExactJSONField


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
        *(
            operation
            for model in ("job", "snapshotjob")
            for operation in (
                AddColumn(model, "expires_at", models.DateTimeField(null=True)),
                AddColumn(model, "debounce_key", models.CharField(max_length=200, null=True)),
                AddColumn(model, "debounce_until", models.DateTimeField(null=True)),
                AddColumn(model, "tenant", models.CharField(max_length=200, null=True)),
                AddColumn(model, "copied_from", models.BigIntegerField(null=True)),
            )
        ),
        AddColumn("archivedjob", "copied_from", models.BigIntegerField(null=True)),
        AddIndexConcurrently("archivedjob", models.Index(fields=["job_id"], name="plaxqueue_archive_job")),
        AddColumn("archivedjob", "tenant", models.CharField(max_length=200, null=True)),
        AddIndexConcurrently(
            "job",
            models.Index(
                fields=["primitive_id", "queue", "tenant", "is_task", "priority", "run_at", "id"],
                condition=models.Q(parked_for="tenant"),
                name="plaxqueue_job_tenant",
            ),
        ),
        AddIndexConcurrently(
            "job",
            models.Index(
                fields=["primitive_id", "queue", "tenant", "status", "completed_at", "id"],
                condition=models.Q(tenant__isnull=False, status__in=["done", "dead"]),
                name="plaxqueue_job_tenant_ended",
            ),
        ),
        AddUniqueConcurrently(
            "job",
            models.UniqueConstraint(
                fields=["concurrency_key", "primitive_id", "queue"],
                condition=models.Q(concurrency_key__isnull=False, completed_at__isnull=True)
                & (models.Q(parked=False) | models.Q(parked_for__isnull=False)),
                name="plaxqueue_job_key_owner",
            ),
        ),
        RemoveUniqueConcurrently("job", "plaxqueue_job_key_holder"),
        AddIndexConcurrently(
            "job",
            models.Index(
                fields=["primitive_id", "queue", "expires_at"],
                condition=models.Q(status="ready", expires_at__isnull=False),
                name="plaxqueue_job_expiring",
            ),
        ),
        AddUniqueConcurrently(
            "job",
            models.UniqueConstraint(
                "debounce_key",
                "primitive_id",
                "queue",
                Coalesce("task", models.Value(""), output_field=models.TextField()),
                condition=models.Q(debounce_until__isnull=False, status="ready", started_at__isnull=True),
                name="plaxqueue_job_debounce",
            ),
        ),
        AddTable(
            name="Death",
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
                ("task", models.TextField()),
                ("result_secret", models.TextField(null=True)),
                ("body", ExactJSONField()),
                ("meta", ExactJSONField(null=True)),
                ("tenant", models.CharField(max_length=200, null=True)),
                ("error_type", models.TextField(null=True)),
                ("last_error", models.TextField(null=True)),
                ("died_at", models.DateTimeField(db_default=Now())),
                ("snapshot_id", models.BigIntegerField(null=True)),
            ],
            options={
                "db_table": "plaxqueue_death",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(
                        fields=["primitive_id", "queue", "task", "died_at"],
                        condition=models.Q(snapshot_id__isnull=True),
                        name="plaxqueue_death_pending",
                    )
                ],
            },
        ),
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
