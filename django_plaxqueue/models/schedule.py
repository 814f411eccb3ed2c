from django.db import models
from django.db.models.functions import Greatest, Now

from django_plaxqueue.models.base import Table


class Schedule(Table):
    """A schedule. Workers send its jobs by this row, and not by what their own code declares."""

    name = models.CharField(max_length=80, unique=True)
    #: NULL once it is removed. The row stays, so that it is still paused if a later deploy brings it back.
    definition = models.JSONField(null=True)
    #: The module that declares it.
    module = models.TextField()
    paused = models.BooleanField(db_default=False)
    #: The first slot that has not been dealt with.
    next_at = models.DateTimeField()
    #: The latest time that it has seen. If the database's clock goes back, no slot is sent twice.
    reached_at = models.DateTimeField(db_default=Now())
    last_run_at = models.DateTimeField(null=True)
    last_job_id = models.BigIntegerField(null=True)
    #: Why the due slot could not be sent, and when it is tried again.
    error = models.TextField(null=True)
    retry_at = models.DateTimeField(null=True)
    #: Made by save_schedule(), not declared in code. Deploys leave it alone.
    saved = models.BooleanField(db_default=False)
    #: Set for a saved schedule, which is deleted with its primitive.
    primitive_id = models.UUIDField(null=True)
    #: Its timing, while it is removed only because its service has no workers. It then resumes at `next_at`.
    suspended_timing = models.JSONField(null=True)

    class Meta(Table.Meta):
        db_table = "plaxqueue_schedule"
        default_permissions = ("view", "add", "change", "delete")
        permissions = [
            ("pause_schedule", "Can pause schedules"),
            ("resume_schedule", "Can resume schedules"),
            ("run_schedule", "Can run schedules now"),
        ]
        indexes = [
            models.Index(
                Greatest("next_at", "retry_at"),
                condition=models.Q(definition__isnull=False, paused=False),
                name="plaxqueue_schedule_due",
            ),
            models.Index(fields=["reached_at"], name="plaxqueue_schedule_clock"),
            models.Index(
                fields=["name"], condition=models.Q(saved=False), name="plaxqueue_schedule_declared"
            ),
        ]

    def __str__(self) -> str:
        return self.name


class ScheduleSet(Table):
    """All the schedules that some version of the site's code declares. A higher id is a newer set."""

    digest = models.CharField(max_length=64, unique=True)
    #: Declared by a process that may not know every schedule, such as one that calls drain().
    partial = models.BooleanField()
    #: Set while it is in force. Each service has one such set.
    stored_at = models.DateTimeField(null=True)
    #: When a process that declares this set was last heard from.
    seen_at = models.DateTimeField(db_default=Now())
    #: A digest of the settings that decide which modules a worker loads. A service's sets replace each other.
    service = models.CharField(max_length=64, null=True)
    #: By name, each schedule's module and definition.
    definitions = models.JSONField(null=True)

    class Meta(Table.Meta):
        db_table = "plaxqueue_schedule_set"
