"""Adds tenants, workflows, saved schedules, expiry, debounce, revoked leases and the roll-ups of tasks.

It runs while version 0.1 sends and works, rewrites no table, and can be run again after an interruption.
"""

import uuid
from typing import Any

from django.db import migrations, models
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce, Greatest, Now

from django_plaxqueue.migrations._operations import (
    AddColumn,
    AddIndexConcurrently,
    AddTable,
    AddUniqueConcurrently,
    RemoveUniqueConcurrently,
)
from django_plaxqueue.models.base import ExactJSONField

OPERATOR_ACTIONS = """
    cancel configure create create_token delete_primitive delete_schedule delete_snapshot discard export
    fork hold mend pause pause_schedule release_hold replay_archived requeue restore resume resume_schedule
    revoke_token snapshot subscribe unsubscribe""".split()  # noqa: SIM905


def table(name: str, db_table: str, fields: list[Any], **options: Any) -> AddTable:
    shared = {"abstract": False, "default_permissions": (), "required_db_vendor": "postgresql"}
    return AddTable(name, fields, {"db_table": db_table, **shared, **options})


def of_a_queue() -> list[Any]:
    """The first fields of a table whose rows each belong to one queue."""
    return [
        ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
        ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
        ("queue", models.CharField(max_length=80)),
    ]


def of_a_step() -> list[Any]:
    """The fields that a step shares with its copy in a snapshot."""
    return [
        ("job_id", models.BigIntegerField()),
        ("part", models.TextField(db_default="step")),
        ("name", models.TextField()),
        ("page", models.IntegerField(db_default=0)),
        ("kind", models.TextField(null=True)),
        ("result", ExactJSONField(null=True)),
        ("due_at", models.DateTimeField(null=True)),
        ("gather_id", models.UUIDField(null=True)),
        ("size", models.IntegerField(null=True)),
        ("failed", models.IntegerField(db_default=0)),
        ("started_at", models.DateTimeField(db_default=Now())),
        ("finished_at", models.DateTimeField(null=True)),
    ]


def new_job_columns(model: str) -> list[AddColumn]:
    return [
        AddColumn(model, "result_secret", models.TextField(null=True)),
        AddColumn(model, "parked_for", models.TextField(null=True)),
        AddColumn(model, "expires_at", models.DateTimeField(null=True)),
        AddColumn(model, "debounce_key", models.CharField(max_length=200, null=True)),
        AddColumn(model, "debounce_until", models.DateTimeField(null=True)),
        AddColumn(model, "tenant", models.CharField(max_length=200, null=True)),
        AddColumn(model, "copied_from", models.BigIntegerField(null=True)),
        AddColumn(model, "gather_id", models.UUIDField(null=True)),
        AddColumn(model, "position", models.IntegerField(null=True)),
        AddColumn(model, "waiting_for", models.TextField(null=True)),
    ]


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_plaxqueue", "0001_initial")]

    operations = [
        table(
            "RevokedLease",
            "plaxqueue_revoked_lease",
            [
                *of_a_queue(),
                ("job_id", models.BigIntegerField()),
                ("token", models.TextField()),
                ("concurrency_key", models.CharField(max_length=200, null=True)),
                ("priority", models.SmallIntegerField()),
                ("lease", models.FloatField(null=True)),
                ("lease_until", models.DateTimeField()),
            ],
            indexes=[
                models.Index(fields=["job_id"], name="plaxqueue_revoked_job"),
                models.Index(fields=["primitive_id", "queue", "lease_until"], name="plaxqueue_revoked_until"),
            ],
        ),
        table(
            "Death",
            "plaxqueue_death",
            [
                *of_a_queue(),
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
            indexes=[
                models.Index(
                    fields=["primitive_id", "queue", "task", "died_at"],
                    condition=models.Q(snapshot_id__isnull=True),
                    name="plaxqueue_death_pending",
                )
            ],
        ),
        table(
            "Turn",
            "plaxqueue_turn",
            [
                *of_a_queue(),
                ("tenant", models.CharField(max_length=200)),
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
                *of_a_queue(),
                ("tenant", models.CharField(max_length=200)),
                ("held", models.BooleanField(db_default=False)),
                ("held_until", models.DateTimeField(null=True)),
                ("limits", models.JSONField(db_default={})),
            ],
            constraints=[
                models.UniqueConstraint(
                    fields=["primitive_id", "queue", "tenant"], name="plaxqueue_tenant_state_name"
                )
            ],
        ),
        table(
            "TenantRate",
            "plaxqueue_tenant_rate",
            [
                *of_a_queue(),
                ("tenant", models.CharField(max_length=200)),
                ("deliveries", models.JSONField()),
                ("expires_at", models.DateTimeField()),
            ],
            constraints=[
                models.UniqueConstraint(
                    fields=["primitive_id", "queue", "tenant"], name="plaxqueue_tenant_rate_name"
                )
            ],
        ),
        table(
            "SnapshotStep",
            "plaxqueue_snapshot_step",
            [
                *of_a_step(),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "snapshot_id",
                        "job_id",
                        "part",
                        "name",
                        "page",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("snapshot_id", models.BigIntegerField()),
            ],
        ),
        table(
            "Step",
            "plaxqueue_step",
            [
                *of_a_step(),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "job_id",
                        "part",
                        "name",
                        "page",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
            ],
            constraints=[
                models.UniqueConstraint(
                    condition=models.Q(("gather_id__isnull", False)),
                    fields=("gather_id",),
                    name="plaxqueue_step_gather",
                )
            ],
            permissions=[("send_event", "Can send events to workflows")],
        ),
        table(
            "WaitCheck",
            "plaxqueue_wait_check",
            [
                *of_a_queue(),
                ("job_id", models.BigIntegerField()),
                ("due_at", models.DateTimeField(db_default=Now())),
                ("ended", models.IntegerField(db_default=0)),
            ],
            indexes=[
                models.Index(fields=["primitive_id", "queue", "due_at"], name="plaxqueue_wait_check_due")
            ],
        ),
        table(
            "Confirmation",
            "plaxqueue_confirmation",
            [
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=Now())),
                ("state", models.JSONField(db_default={})),
            ],
        ),
        table(
            "TaskRollup",
            "plaxqueue_task_rollup",
            [
                *of_a_queue(),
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
            indexes=[models.Index(fields=["expires_at"], name="plaxqueue_task_rollup_expiry")],
            constraints=[
                models.UniqueConstraint(
                    fields=("step", "primitive_id", "queue", "task", "start"),
                    name="plaxqueue_task_rollup_span",
                )
            ],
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
        *new_job_columns("job"),
        *new_job_columns("snapshotjob"),
        AddColumn("worker", "stalled", models.BooleanField(db_default=False)),
        AddColumn("archivedjob", "copied_from", models.BigIntegerField(null=True)),
        AddColumn("archivedjob", "tenant", models.CharField(max_length=200, null=True)),
        AddColumn("schedule", "saved", models.BooleanField(db_default=False)),
        AddColumn("schedule", "primitive_id", models.UUIDField(null=True)),
        AddColumn("schedule", "suspended_timing", models.JSONField(null=True)),
        AddColumn("scheduleset", "service", models.CharField(max_length=64, null=True)),
        AddColumn("scheduleset", "definitions", models.JSONField(null=True)),
        AddColumn("keycheck", "tenant", models.CharField(max_length=200, null=True)),
        AddColumn("sample", "error_type", models.TextField(null=True)),
        AddColumn("sample", "task", models.TextField(null=True)),
        # Indexes come last: they take the longest, and some are on the new columns.
        AddIndexConcurrently("archivedjob", models.Index(fields=["job_id"], name="plaxqueue_archive_job")),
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
        AddIndexConcurrently(
            "job",
            models.Index(
                fields=["debounce_key", "primitive_id", "queue"],
                condition=models.Q(debounce_key__isnull=False, completed_at__isnull=True),
                name="plaxqueue_job_debounce_live",
            ),
        ),
        AddUniqueConcurrently(
            "job",
            models.UniqueConstraint(
                "idempotency_key",
                "primitive_id",
                "queue",
                Coalesce("tenant", models.Value(""), output_field=models.TextField()),
                condition=models.Q(idempotency_key__isnull=False),
                name="plaxqueue_job_idempotency_key",
            ),
        ),
        RemoveUniqueConcurrently("job", "plaxqueue_job_idempotency"),
        AddUniqueConcurrently(
            "job",
            models.UniqueConstraint(
                "dedupe_key",
                "primitive_id",
                "queue",
                Coalesce("tenant", models.Value(""), output_field=models.TextField()),
                Coalesce("task", models.Value(""), output_field=models.TextField()),
                condition=models.Q(dedupe_key__isnull=False, status__in=["ready", "leased"]),
                name="plaxqueue_job_dedupe_key",
            ),
        ),
        RemoveUniqueConcurrently("job", "plaxqueue_job_dedupe"),
        AddUniqueConcurrently(
            "job",
            models.UniqueConstraint(
                "debounce_key",
                "primitive_id",
                "queue",
                Coalesce("tenant", models.Value(""), output_field=models.TextField()),
                Coalesce("task", models.Value(""), output_field=models.TextField()),
                condition=models.Q(debounce_until__isnull=False, status="ready", started_at__isnull=True),
                name="plaxqueue_job_debounce",
            ),
        ),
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
        AddIndexConcurrently(
            "keycheck",
            models.Index(
                fields=["primitive_id", "queue", "tenant", "due_at"],
                condition=models.Q(tenant__isnull=False),
                name="plaxqueue_key_check_tenant",
            ),
        ),
        AddIndexConcurrently(
            "job",
            models.Index(
                condition=models.Q(("gather_id__isnull", False)),
                fields=["gather_id", "status", "position"],
                name="plaxqueue_job_children",
            ),
        ),
        AddIndexConcurrently(
            "job",
            models.Index(
                "primitive_id",
                "queue",
                models.F("priority") * -1,
                "run_at",
                "id",
                condition=models.Q(parked=True, id__gt=0),
                name="plaxqueue_job_parked_order",
            ),
        ),
        AddIndexConcurrently(
            "auditentry",
            models.Index(
                condition=models.Q(
                    ("actor__startswith", "admin "),
                    ("actor__startswith", "command "),
                    ("action__in", OPERATOR_ACTIONS),
                    _connector="OR",
                ),
                fields=["id"],
                name="plaxqueue_audit_operators",
            ),
        ),
    ]
