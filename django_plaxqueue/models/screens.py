"""Stand-ins that give two screens a line in the admin's index. They have no table."""

from django.utils.translation import gettext_lazy as _

from django_plaxqueue.models.primitive import Primitive


class Overview(Primitive):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("overview")


class DeadLetter(Primitive):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("dead letter")
        verbose_name_plural = _("dead letters")
