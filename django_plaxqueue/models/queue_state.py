from django.db import models

from django_plaxqueue.models.base import InQueue


class QueueState(InQueue):
    """A queue's hold and limits. Most queues have no row."""

    #: A hold with no end has `held` set and no `held_until`.
    held = models.BooleanField(db_default=False)
    held_until = models.DateTimeField(null=True)
    #: What configure() set, over the defaults in settings.
    limits = models.JSONField(db_default={})
    #: Recent deliveries, as [epoch seconds, count], for the rate limit.
    deliveries = models.JSONField(db_default=[])

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_queue_state"
        permissions = [
            ("hold_queue", "Can hold queues"),
            ("release_queue", "Can release queues"),
            ("configure_queue", "Can change the limits of queues"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["primitive_id", "queue"], name="plaxqueue_queue_state_name")
        ]
