import os
import signal
import sys
import threading
from importlib import import_module

import django
from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _

from django_plaxqueue.checks import check_database, check_schedules, check_settings

# Process 1 of a container never gets a signal that it has no handler for. Django imports this module
# before any models, so it is our first chance to let a worker that is still loading be stopped.
if (
    os.getpid() == 1
    and sys.argv[1:2] == ["runqueueworker"]
    and threading.current_thread() is threading.main_thread()
):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


class PlaxQueueConfig(AppConfig):
    name = "django_plaxqueue"
    verbose_name = _("Queues")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        if django.VERSION >= (6, 0):
            import_module("django.tasks")  # It registers the check that calls each backend's check().
        checks.register(check_settings, "plaxqueue")
        checks.register(check_database, "plaxqueue")
        checks.register(check_schedules, "plaxqueue")
