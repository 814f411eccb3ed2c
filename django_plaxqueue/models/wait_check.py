from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import InQueue


class WaitCheck(InQueue):
    """A note for claims: from `due_at` on, a workflow's wait may be over."""

    job_id = models.BigIntegerField()
    due_at = models.DateTimeField(db_default=Now())
    #: How many of the workflow's children ended in the statement that wrote the note.
    ended = models.IntegerField(db_default=0)

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_wait_check"
        indexes = [models.Index(fields=["primitive_id", "queue", "due_at"], name="plaxqueue_wait_check_due")]
