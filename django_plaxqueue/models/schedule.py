from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import Table


class Schedule(Table):
    """This row decides each tick, whatever code the worker that reads it is running."""

    name = models.CharField(max_length=80, unique=True)
    #: NULL once it is removed. The row stays, so that a pause outlasts a rollback.
    definition = models.JSONField(null=True)
    #: The module that declares it.
    module = models.TextField()
    paused = models.BooleanField(db_default=False)
    #: The first slot that has not been dealt with.
    next_at = models.DateTimeField()
    #: The schedule's clock never reads less than this, so no slot can come round twice.
    reached_at = models.DateTimeField(db_default=Now())
    last_run_at = models.DateTimeField(null=True)
    last_job_id = models.BigIntegerField(null=True)
    #: Why the due slot could not be sent, and when it is tried again.
    error = models.TextField(null=True)
    retry_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        db_table = "plaxqueue_schedule"
        default_permissions = ("view",)
        permissions = [
            ("pause_schedule", "Can pause schedules"),
            ("resume_schedule", "Can resume schedules"),
            ("run_schedule", "Can run schedules now"),
        ]

    def __str__(self) -> str:
        return self.name


class ScheduleSet(Table):
    """All the schedules that some version of the site's code declares. A higher id is a newer set."""

    digest = models.CharField(max_length=64, unique=True)
    #: Declared by a process that may not know every schedule, such as one that calls drain().
    partial = models.BooleanField()
    #: Set on the one set that is in force.
    stored_at = models.DateTimeField(null=True)
    #: When a process that declares this set was last heard from.
    seen_at = models.DateTimeField(db_default=Now())

    class Meta(Table.Meta):
        db_table = "plaxqueue_schedule_set"
