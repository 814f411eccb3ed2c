from django.db import models

from django_plaxqueue.models.base import InQueue


class RollupFields(InQueue):
    """How some attempts ended in one span of time. It outlives the jobs that it counts."""

    #: The span's length in seconds. Running totals have step 0.
    step = models.IntegerField()
    start = models.DateTimeField()
    expires_at = models.DateTimeField()
    done = models.BigIntegerField()
    retry = models.BigIntegerField()
    dead = models.BigIntegerField()
    lost = models.BigIntegerField()
    unknown = models.BigIntegerField()
    #: Histograms, as {bucket: count}. Unlike percentiles, they can be added up.
    waits = models.JSONField(null=True)
    runs = models.JSONField(null=True)

    class Meta(InQueue.Meta):
        abstract = True


class Rollup(RollupFields):
    """The attempts of a whole queue."""

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_rollup"
        indexes = [models.Index(fields=["expires_at"], name="plaxqueue_rollup_expiry")]
        constraints = [
            models.UniqueConstraint(
                fields=["step", "primitive_id", "queue", "start"], name="plaxqueue_rollup_span"
            )
        ]


class TaskRollup(RollupFields):
    """The attempts of one task in a queue. The queue's plain jobs count as a task with an empty name."""

    task = models.TextField()
    #: That of the latest attempt that failed.
    error_type = models.TextField(null=True)

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_task_rollup"
        indexes = [models.Index(fields=["expires_at"], name="plaxqueue_task_rollup_expiry")]
        constraints = [
            models.UniqueConstraint(
                fields=["step", "primitive_id", "queue", "task", "start"], name="plaxqueue_task_rollup_span"
            )
        ]
