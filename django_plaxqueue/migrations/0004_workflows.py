import uuid

from django.db import migrations, models
from django.db.models.functions import Now

from django_plaxqueue.migrations._operations import AddColumn, AddIndexConcurrently, AddTable
from django_plaxqueue.models.base import ExactJSONField


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("django_plaxqueue", "0003_tenants"),
    ]

    operations = [
        AddTable(
            name="SnapshotStep",
            fields=[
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
            options={
                "db_table": "plaxqueue_snapshot_step",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        AddTable(
            name="Step",
            fields=[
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
            options={
                "db_table": "plaxqueue_step",
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("gather_id__isnull", False)),
                        fields=("gather_id",),
                        name="plaxqueue_step_gather",
                    )
                ],
                "permissions": [("send_event", "Can send events to workflows")],
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        AddTable(
            name="WaitCheck",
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
                ("due_at", models.DateTimeField(db_default=Now())),
                ("ended", models.IntegerField(db_default=0)),
            ],
            options={
                "db_table": "plaxqueue_wait_check",
                "indexes": [
                    models.Index(fields=["primitive_id", "queue", "due_at"], name="plaxqueue_wait_check_due")
                ],
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        AddColumn("job", "gather_id", models.UUIDField(null=True)),
        AddColumn("job", "position", models.IntegerField(null=True)),
        AddColumn("job", "waiting_for", models.TextField(null=True)),
        AddColumn("snapshotjob", "gather_id", models.UUIDField(null=True)),
        AddColumn("snapshotjob", "position", models.IntegerField(null=True)),
        AddColumn("snapshotjob", "waiting_for", models.TextField(null=True)),
        AddIndexConcurrently(
            model_name="job",
            index=models.Index(
                condition=models.Q(("gather_id__isnull", False)),
                fields=["gather_id", "status", "position"],
                name="plaxqueue_job_children",
            ),
        ),
    ]
