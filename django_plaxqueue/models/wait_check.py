from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import InQueue


class WaitCheck(InQueue):
    """A note that a workflow's wait may be over from `due_at` on."""

    job_id = models.BigIntegerField()
    due_at = models.DateTimeField(db_default=Now())
    #: How many of its children the note's statement ended.
    ended = models.IntegerField(db_default=0)

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_wait_check"
        indexes = [models.Index(fields=["primitive_id", "queue", "due_at"], name="plaxqueue_wait_check_due")]
