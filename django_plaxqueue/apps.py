from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _

from django_plaxqueue.checks import check_database, check_schedules, check_settings


class PlaxQueueConfig(AppConfig):
    name = "django_plaxqueue"
    verbose_name = _("Queues")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_settings, "plaxqueue")
        checks.register(check_database, "plaxqueue")
        checks.register(check_schedules, "plaxqueue")
