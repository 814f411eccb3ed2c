from django.db import models

from django_plaxqueue.models.base import InQueue


class RevokedLease(InQueue):
    """The lease of a run that may still be going, although its job was cancelled or restored.

    It keeps the job's concurrency key taken, whatever becomes of the job's own row.
    """

    job_id = models.BigIntegerField()
    token = models.TextField()
    concurrency_key = models.CharField(max_length=200, null=True)
    priority = models.SmallIntegerField()
    #: In seconds: how far a renewal extends it.
    lease = models.FloatField(null=True)
    lease_until = models.DateTimeField()

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_revoked_lease"
        indexes = [
            models.Index(fields=["job_id"], name="plaxqueue_revoked_job"),
            models.Index(fields=["primitive_id", "queue", "lease_until"], name="plaxqueue_revoked_until"),
        ]
