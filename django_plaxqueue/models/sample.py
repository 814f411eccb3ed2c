from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import InQueue, ListField


class Sample(InQueue):
    """How one batch of attempts ended, until it is rolled up. Append-only, so no settle waits."""

    at = models.DateTimeField(db_default=Now())
    #: done, retry, dead, lost (an expired lease or a crash) or unknown (a task that was given back).
    outcome = models.TextField()
    task = models.TextField(null=True)
    #: Set where the attempts failed.
    error_type = models.TextField(null=True)
    count = models.IntegerField()
    #: In seconds, for the attempts that have them.
    waits = ListField(of="real", null=True)
    runs = ListField(of="real", null=True)

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_sample"
