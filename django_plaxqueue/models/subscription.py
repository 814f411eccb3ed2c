from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import InQueue


class Subscription(InQueue):
    topic = models.CharField(max_length=80)
    created_at = models.DateTimeField(db_default=Now())

    class Meta(InQueue.Meta):
        db_table = "plaxqueue_subscription"
        default_permissions = ("view",)
        permissions = [
            ("create_subscription", "Can subscribe queues to topics"),
            ("delete_subscription", "Can unsubscribe queues from topics"),
        ]
        indexes = [models.Index(fields=["primitive_id"], name="plaxqueue_subscription_owner")]
        constraints = [
            models.UniqueConstraint(
                fields=["topic", "primitive_id", "queue"], name="plaxqueue_subscription_once"
            )
        ]
