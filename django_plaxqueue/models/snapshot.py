from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import Table
from django_plaxqueue.models.job import JobFields


class Snapshot(Table):
    """A primitive's jobs at one instant. They are its SnapshotJob rows."""

    primitive_id = models.UUIDField()
    name = models.CharField(max_length=80)
    job_count = models.BigIntegerField(db_default=0)
    created_at = models.DateTimeField(db_default=Now())

    class Meta(Table.Meta):
        db_table = "plaxqueue_snapshot"
        default_permissions = ("view",)
        permissions = [
            ("create_snapshot", "Can take snapshots"),
            ("restore_snapshot", "Can restore snapshots"),
            ("delete_snapshot", "Can delete snapshots"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["primitive_id", "name"], name="plaxqueue_snapshot_name")
        ]

    def __str__(self) -> str:
        return self.name


class SnapshotJob(JobFields):
    """A job as a restore will put it back. There is no foreign key: it would be checked for each row."""

    pk = models.CompositePrimaryKey("snapshot_id", "job_id")
    snapshot_id = models.BigIntegerField()
    job_id = models.BigIntegerField()

    class Meta(JobFields.Meta):
        db_table = "plaxqueue_snapshot_job"
