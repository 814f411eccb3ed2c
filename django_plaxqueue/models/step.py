from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from django_plaxqueue.models.base import ExactJSONField, Table


class StepFields(Table):
    """What a snapshot or a fork copies of a step."""

    job_id = models.BigIntegerField()
    #: "step" for the step itself. The other parts hold what it reads: "event" is a payload, "results"
    #: is a page of its children's outcomes, and "removed" has the id of a child that is gone.
    part = models.TextField(db_default="step")
    name = models.TextField()
    #: The number of a page, or the position of a removed child.
    page = models.IntegerField(db_default=0)

    #: "step", "each", "sleep", "event" or "children".
    kind = models.TextField(null=True)
    result = ExactJSONField(null=True)
    #: When a sleep ends, or the wait for an event times out.
    due_at = models.DateTimeField(null=True)
    #: For a step with children: a random id that they carry too, and how many there are.
    gather_id = models.UUIDField(null=True)
    size = models.IntegerField(null=True)
    #: How many of its children failed. For an event, 1 if the wait timed out.
    failed = models.IntegerField(db_default=0)

    started_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        abstract = True


class Step(StepFields):
    """What a workflow has stored. One table has all of it, so that removing a job takes one look-up."""

    pk = models.CompositePrimaryKey("job_id", "part", "name", "page")

    class Meta(StepFields.Meta):
        db_table = "plaxqueue_step"
        permissions = [("send_event", "Can send events to workflows")]
        constraints = [
            models.UniqueConstraint(
                fields=["gather_id"], condition=Q(gather_id__isnull=False), name="plaxqueue_step_gather"
            )
        ]


class SnapshotStep(StepFields):
    pk = models.CompositePrimaryKey("snapshot_id", "job_id", "part", "name", "page")
    snapshot_id = models.BigIntegerField()

    class Meta(StepFields.Meta):
        db_table = "plaxqueue_snapshot_step"
