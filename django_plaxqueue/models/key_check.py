from django.db import models

from django_plaxqueue.models.base import InQueue


class KeyCheck(InQueue):
    """A note that a concurrency key may need a new holder from `due_at` on."""

    concurrency_key = models.CharField(max_length=200)
    priority = models.SmallIntegerField()
    due_at = models.DateTimeField()
    #: Of the job that left the note, so that one tenant's notes cannot keep another's waiting.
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
