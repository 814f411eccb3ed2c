from django.db import models

from django_plaxqueue.models.base import InQueue


class KeyCheck(InQueue):
    """A note for claims: from `due_at` on, a concurrency key may be free for its next job."""

    concurrency_key = models.CharField(max_length=200)
    priority = models.SmallIntegerField()
    due_at = models.DateTimeField()
    #: That of the job which left the note. Claims read some notes of each tenant, so that none is starved.
    tenant = models.CharField(max_length=200, null=True)

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_key_check"
        indexes = [
            models.Index(fields=["primitive_id", "queue", "due_at"], name="plaxqueue_key_check_due"),
            models.Index(
                fields=["primitive_id", "queue", "tenant", "due_at"],
                condition=models.Q(tenant__isnull=False),
                name="plaxqueue_key_check_tenant",
            ),
        ]
