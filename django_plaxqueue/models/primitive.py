from uuid import uuid4

from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import Table


class Primitive(Table):
    """A named store of queues. The default one has a row only once something was set on it."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    group = models.CharField(max_length=80)
    name = models.CharField(max_length=80)
    paused = models.BooleanField(db_default=False)
    created_at = models.DateTimeField(db_default=Now())

    class Meta(Table.Meta):
        db_table = "plaxqueue_primitive"
        default_permissions = ("view",)
        permissions = [
            ("create_primitive", "Can create primitives"),
            ("pause_primitive", "Can pause primitives"),
            ("resume_primitive", "Can resume primitives"),
            ("fork_primitive", "Can fork primitives"),
            ("delete_primitive", "Can delete primitives"),
        ]
        constraints = [models.UniqueConstraint(fields=["group", "name"], name="plaxqueue_primitive_name")]

    def __str__(self) -> str:
        return f"{self.group}/{self.name}"
