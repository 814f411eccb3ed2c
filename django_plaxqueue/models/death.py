from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from django_plaxqueue.models.base import ExactJSONField, InQueue


class Death(InQueue):
    """A job's death. It stays until a worker with the job's handler or task has sent any `on_dead` job.

    It has a copy of what the callback needs, since the job may be replayed or removed before then.
    """

    job_id = models.BigIntegerField()
    #: Empty for a plain job.
    task = models.TextField()
    result_secret = models.TextField(null=True)
    body = ExactJSONField()
    meta = ExactJSONField(null=True)
    tenant = models.CharField(max_length=200, null=True)
    error_type = models.TextField(null=True)
    last_error = models.TextField(null=True)
    died_at = models.DateTimeField(db_default=Now())
    #: Set in the copy that a snapshot keeps.
    snapshot_id = models.BigIntegerField(null=True)

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_death"
        indexes = [
            models.Index(
                fields=["primitive_id", "queue", "task", "died_at"],
                condition=Q(snapshot_id__isnull=True),
                name="plaxqueue_death_pending",
            )
        ]
