from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import ListField, Table


class Worker(Table):
    """One running `runqueueworker`. A job's `worker` is this name, a slash and a child's number."""

    name = models.TextField(unique=True)
    host = models.TextField()
    pid = models.IntegerField()
    version = models.TextField()
    queues = ListField(of="text")
    #: Whether it also runs the tasks of queues that it does not list.
    any_task = models.BooleanField()
    #: What it serves. NULL is every group, or every primitive of the group.
    group = models.CharField(max_length=80, null=True)
    primitive = models.CharField(max_length=80, null=True)
    processes = models.IntegerField()
    concurrency = models.IntegerField()
    running = ListField(of="bigint")
    stopping = models.BooleanField()
    #: It is alive, but the outcomes of its jobs are not being stored.
    stalled = models.BooleanField(db_default=False)
    started_at = models.DateTimeField(db_default=Now())
    seen_at = models.DateTimeField(db_default=Now())

    class Meta(Table.Meta):
        db_table = "plaxqueue_worker"
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.name
