from django.db import models
from django.db.models.functions import Now

from django_plaxqueue.models.base import ListField, Table


class Token(Table):
    """Lets a remote program use one group's queues. The secret itself is never stored."""

    name = models.CharField(max_length=80)
    group = models.CharField(max_length=80)
    scopes = ListField(of="text")
    topics = ListField(of="text")
    #: SHA-256 of the secret, which is random and long, so a slow hash would add nothing.
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        db_table = "plaxqueue_token"
        default_permissions = ("view",)
        permissions = [
            ("create_token", "Can create tokens"),
            ("revoke_token", "Can revoke tokens"),
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"
