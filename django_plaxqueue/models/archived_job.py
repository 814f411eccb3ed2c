from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import ExactJSONField, InQueue


class ArchivedJob(InQueue):
    """A finished job that was moved here. `job_id` is not unique: a restored job can be archived again."""

    job_id = models.BigIntegerField()
    #: The job that this one is a copy of: by a fork, or by a replay from the archive.
    copied_from = models.BigIntegerField(null=True)
    body = ExactJSONField()
    meta = ExactJSONField(null=True)
    task = models.TextField(null=True)
    tenant = models.CharField(max_length=200, null=True)
    priority = models.SmallIntegerField()
    attempts = models.IntegerField()
    max_attempts = models.IntegerField(null=True)
    result = ExactJSONField(null=True)
    created_at = models.DateTimeField()
    archived_at = models.DateTimeField(db_default=Now())

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_archived_job"
        default_permissions = ("view",)
        permissions = [
            ("replay_archivedjob", "Can replay archived jobs"),
        ]
        indexes = [
            models.Index(fields=["primitive_id", "queue", "id"], name="plaxqueue_archive_queue"),
            models.Index(fields=["archived_at"], name="plaxqueue_archive_age"),
            models.Index(fields=["job_id"], name="plaxqueue_archive_job"),
        ]
