import uuid

import django.db.models.expressions
import django.db.models.functions.comparison
import django.db.models.functions.datetime
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import django_plaxqueue.models.base

# These tables turn over many times a day, so they are vacuumed early and at full speed.
# Truncating would take a lock that stalls every worker.
VACUUM = """autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = false"""

STORAGE = [
    *(f"ALTER TABLE plaxqueue_{table} SET ({VACUUM})" for table in ("job", "key_check", "sample")),
    # A job's send, claim and settle each add an entry. With room for all three, no page splits.
    "ALTER INDEX plaxqueue_job_pkey SET (fillfactor = 32)",
    # Compressing a batch's arrays would take a tenth of the server's time.
    "ALTER TABLE plaxqueue_audit_entry ALTER job_ids SET STORAGE EXTERNAL",
    "ALTER TABLE plaxqueue_sample ALTER waits SET STORAGE EXTERNAL, ALTER runs SET STORAGE EXTERNAL",
    # The default method takes longer over a large body than all the rest of its send.
    """DO $$ BEGIN
        ALTER TABLE plaxqueue_job ALTER body SET COMPRESSION lz4, ALTER result SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN NULL; END $$""",
]


def tune_storage(apps: object, schema_editor: BaseDatabaseSchemaEditor) -> None:
    if schema_editor.connection.vendor == "postgresql":
        for statement in STORAGE:
            schema_editor.execute(statement, None)


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Sample",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("outcome", models.TextField()),
                ("count", models.IntegerField()),
                ("waits", django_plaxqueue.models.base.ListField(null=True, of="real")),
                ("runs", django_plaxqueue.models.base.ListField(null=True, of="real")),
            ],
            options={
                "db_table": "plaxqueue_sample",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=80, unique=True)),
                ("definition", models.JSONField(null=True)),
                ("module", models.TextField()),
                ("paused", models.BooleanField(db_default=False)),
                ("next_at", models.DateTimeField()),
                ("reached_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("last_run_at", models.DateTimeField(null=True)),
                ("last_job_id", models.BigIntegerField(null=True)),
                ("error", models.TextField(null=True)),
                ("retry_at", models.DateTimeField(null=True)),
            ],
            options={
                "db_table": "plaxqueue_schedule",
                "permissions": [
                    ("pause_schedule", "Can pause schedules"),
                    ("resume_schedule", "Can resume schedules"),
                    ("run_schedule", "Can run schedules now"),
                ],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="ScheduleSet",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("partial", models.BooleanField()),
                ("stored_at", models.DateTimeField(null=True)),
                ("seen_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "plaxqueue_schedule_set",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="SnapshotJob",
            fields=[
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("ready", "ready"),
                            ("leased", "leased"),
                            ("done", "done"),
                            ("dead", "dead"),
                        ],
                        db_default="ready",
                        max_length=6,
                    ),
                ),
                ("body", django_plaxqueue.models.base.ExactJSONField()),
                ("meta", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("task", models.TextField(null=True)),
                ("is_task", models.BooleanField(db_default=False)),
                ("priority", models.SmallIntegerField(db_default=0)),
                ("run_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("slot", models.DateTimeField(null=True)),
                ("idempotency_key", models.CharField(max_length=200, null=True)),
                ("dedupe_key", models.CharField(max_length=200, null=True)),
                ("concurrency_key", models.CharField(max_length=200, null=True)),
                ("parked", models.BooleanField(db_default=False)),
                ("attempts", models.IntegerField(db_default=0)),
                ("max_attempts", models.IntegerField(db_default=10, null=True)),
                ("lost", models.SmallIntegerField(db_default=0)),
                ("lease", models.FloatField(null=True)),
                ("worker", models.TextField(null=True)),
                ("last_error", models.TextField(null=True)),
                ("error_type", models.TextField(null=True)),
                ("errors", models.JSONField(null=True)),
                ("result", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("progress", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("updated_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("completed_at", models.DateTimeField(null=True)),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "snapshot_id", "job_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("snapshot_id", models.BigIntegerField()),
                ("job_id", models.BigIntegerField()),
            ],
            options={
                "db_table": "plaxqueue_snapshot_job",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=80)),
                ("group", models.CharField(max_length=80)),
                ("scopes", django_plaxqueue.models.base.ListField(of="text")),
                ("topics", django_plaxqueue.models.base.ListField(of="text")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("expires_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
            ],
            options={
                "db_table": "plaxqueue_token",
                "permissions": [("create_token", "Can create tokens"), ("revoke_token", "Can revoke tokens")],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(unique=True)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("version", models.TextField()),
                ("queues", django_plaxqueue.models.base.ListField(of="text")),
                ("any_task", models.BooleanField()),
                ("group", models.CharField(max_length=80, null=True)),
                ("primitive", models.CharField(max_length=80, null=True)),
                ("processes", models.IntegerField()),
                ("concurrency", models.IntegerField()),
                ("running", django_plaxqueue.models.base.ListField(of="bigint")),
                ("stopping", models.BooleanField()),
                ("started_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("seen_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "plaxqueue_worker",
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="ArchivedJob",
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
                ("body", django_plaxqueue.models.base.ExactJSONField()),
                ("meta", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("task", models.TextField(null=True)),
                ("priority", models.SmallIntegerField()),
                ("attempts", models.IntegerField()),
                ("max_attempts", models.IntegerField(null=True)),
                ("result", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("created_at", models.DateTimeField()),
                ("archived_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "plaxqueue_archived_job",
                "permissions": [("replay_archivedjob", "Can replay archived jobs")],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(fields=["primitive_id", "queue", "id"], name="plaxqueue_archive_queue"),
                    models.Index(fields=["archived_at"], name="plaxqueue_archive_age"),
                ],
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("actor", models.TextField()),
                ("action", models.TextField()),
                ("primitive_id", models.UUIDField(null=True)),
                ("queue", models.CharField(max_length=80, null=True)),
                ("job_ids", django_plaxqueue.models.base.ListField(db_default="{}", of="bigint")),
                ("detail", models.JSONField(null=True)),
            ],
            options={
                "verbose_name_plural": "audit entries",
                "db_table": "plaxqueue_audit_entry",
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "indexes": [models.Index(fields=["at"], name="plaxqueue_audit_at")],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("ready", "ready"),
                            ("leased", "leased"),
                            ("done", "done"),
                            ("dead", "dead"),
                        ],
                        db_default="ready",
                        max_length=6,
                    ),
                ),
                ("meta", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("task", models.TextField(null=True)),
                ("is_task", models.BooleanField(db_default=False)),
                ("priority", models.SmallIntegerField(db_default=0)),
                ("run_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("slot", models.DateTimeField(null=True)),
                ("idempotency_key", models.CharField(max_length=200, null=True)),
                ("dedupe_key", models.CharField(max_length=200, null=True)),
                ("concurrency_key", models.CharField(max_length=200, null=True)),
                ("parked", models.BooleanField(db_default=False)),
                ("attempts", models.IntegerField(db_default=0)),
                ("max_attempts", models.IntegerField(db_default=10, null=True)),
                ("lost", models.SmallIntegerField(db_default=0)),
                ("lease", models.FloatField(null=True)),
                ("worker", models.TextField(null=True)),
                ("last_error", models.TextField(null=True)),
                ("error_type", models.TextField(null=True)),
                ("errors", models.JSONField(null=True)),
                ("result", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("progress", django_plaxqueue.models.base.ExactJSONField(null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("updated_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("completed_at", models.DateTimeField(null=True)),
                ("token", models.TextField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("lapsed", django_plaxqueue.models.base.ListField(null=True, of="text")),
                ("body", django_plaxqueue.models.base.ExactJSONField()),
            ],
            options={
                "db_table": "plaxqueue_job",
                "permissions": [
                    ("requeue_job", "Can replay jobs"),
                    ("discard_job", "Can discard jobs"),
                    ("cancel_job", "Can cancel jobs"),
                    ("purge_job", "Can purge jobs"),
                    ("mend_job", "Can read and mend unredacted bodies"),
                    ("export_job", "Can export unredacted bodies"),
                ],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(
                        django.db.models.expressions.CombinedExpression(
                            models.F("priority"), "*", models.Value(-1)
                        ),
                        models.F("primitive_id"),
                        models.F("queue"),
                        models.F("is_task"),
                        models.F("run_at"),
                        models.F("id"),
                        condition=models.Q(("parked", False), ("status", "ready")),
                        name="plaxqueue_job_ready",
                    ),
                    models.Index(
                        condition=models.Q(("parked", True)),
                        fields=["primitive_id", "queue", "concurrency_key", "run_at", "id"],
                        name="plaxqueue_job_parked",
                    ),
                    models.Index(
                        condition=models.Q(("status", "leased")),
                        fields=["primitive_id", "queue", "lease_until"],
                        name="plaxqueue_job_leased",
                    ),
                    models.Index(
                        condition=models.Q(("status", "done")),
                        fields=["primitive_id", "queue", "completed_at", "id"],
                        name="plaxqueue_job_done",
                    ),
                    models.Index(
                        condition=models.Q(("status", "dead")),
                        fields=["primitive_id", "queue", "completed_at", "id"],
                        name="plaxqueue_job_dead",
                    ),
                    models.Index(
                        models.F("primitive_id"),
                        models.F("queue"),
                        django.db.models.functions.comparison.Coalesce(
                            "task", models.Value(""), output_field=models.TextField()
                        ),
                        django.db.models.functions.comparison.Coalesce(
                            "error_type", models.Value(""), output_field=models.TextField()
                        ),
                        models.F("completed_at"),
                        models.F("id"),
                        condition=models.Q(("status", "dead")),
                        include=("task", "error_type"),
                        name="plaxqueue_job_cause",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("idempotency_key__isnull", False)),
                        fields=("idempotency_key", "primitive_id", "queue"),
                        name="plaxqueue_job_idempotency",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("dedupe_key__isnull", False), ("status__in", ["ready", "leased"])
                        ),
                        fields=("dedupe_key", "primitive_id", "queue"),
                        name="plaxqueue_job_dedupe",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("completed_at__isnull", True),
                            ("concurrency_key__isnull", False),
                            ("parked", False),
                        ),
                        fields=("concurrency_key", "primitive_id", "queue"),
                        name="plaxqueue_job_key_holder",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="KeyCheck",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                ("concurrency_key", models.CharField(max_length=200)),
                ("priority", models.SmallIntegerField()),
                ("due_at", models.DateTimeField()),
            ],
            options={
                "db_table": "plaxqueue_key_check",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(fields=["primitive_id", "queue", "due_at"], name="plaxqueue_key_check_due")
                ],
            },
        ),
        migrations.CreateModel(
            name="Primitive",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("group", models.CharField(max_length=80)),
                ("name", models.CharField(max_length=80)),
                ("paused", models.BooleanField(db_default=False)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "plaxqueue_primitive",
                "permissions": [
                    ("create_primitive", "Can create primitives"),
                    ("pause_primitive", "Can pause primitives"),
                    ("resume_primitive", "Can resume primitives"),
                    ("fork_primitive", "Can fork primitives"),
                    ("delete_primitive", "Can delete primitives"),
                ],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "constraints": [
                    models.UniqueConstraint(fields=("group", "name"), name="plaxqueue_primitive_name")
                ],
            },
        ),
        migrations.CreateModel(
            name="DeadLetter",
            fields=[],
            options={
                "verbose_name": "dead letter",
                "verbose_name_plural": "dead letters",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_plaxqueue.primitive",),
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_plaxqueue.primitive",),
        ),
        migrations.CreateModel(
            name="QueueState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                ("held", models.BooleanField(db_default=False)),
                ("held_until", models.DateTimeField(null=True)),
                ("limits", models.JSONField(db_default={})),
                ("deliveries", models.JSONField(db_default=[])),
            ],
            options={
                "db_table": "plaxqueue_queue_state",
                "permissions": [
                    ("hold_queue", "Can hold queues"),
                    ("release_queue", "Can release queues"),
                    ("configure_queue", "Can change the limits of queues"),
                ],
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("primitive_id", "queue"), name="plaxqueue_queue_state_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Rollup",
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
            ],
            options={
                "db_table": "plaxqueue_rollup",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [models.Index(fields=["expires_at"], name="plaxqueue_rollup_expiry")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("step", "primitive_id", "queue", "start"), name="plaxqueue_rollup_span"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField()),
                ("name", models.CharField(max_length=80)),
                ("job_count", models.BigIntegerField(db_default=0)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "plaxqueue_snapshot",
                "permissions": [
                    ("create_snapshot", "Can take snapshots"),
                    ("restore_snapshot", "Can restore snapshots"),
                    ("delete_snapshot", "Can delete snapshots"),
                ],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "constraints": [
                    models.UniqueConstraint(fields=("primitive_id", "name"), name="plaxqueue_snapshot_name")
                ],
            },
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("primitive_id", models.UUIDField(default=uuid.UUID("00000000-0000-4000-8000-000000000000"))),
                ("queue", models.CharField(max_length=80)),
                ("topic", models.CharField(max_length=80)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "plaxqueue_subscription",
                "permissions": [
                    ("create_subscription", "Can subscribe queues to topics"),
                    ("delete_subscription", "Can unsubscribe queues from topics"),
                ],
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "indexes": [models.Index(fields=["primitive_id"], name="plaxqueue_subscription_owner")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("topic", "primitive_id", "queue"), name="plaxqueue_subscription_once"
                    )
                ],
            },
        ),
        migrations.RunPython(tune_storage, migrations.RunPython.noop, hints={"model_name": "job"}),
    ]
