"""The operator's screens. They read from the store, and change things only through the client."""

from django.contrib import admin

from django_plaxqueue.admin import (  # noqa: F401  (importing a screen adds it to SCREENS)
    archive,
    audit,
    dead,
    job_actions,
    jobs,
    overview,
    primitives,
    queues,
    schedule_forms,
    schedules,
    snapshots,
    subscriptions,
    tasks,
    tokens,
    workers,
    workflows,
)
from django_plaxqueue.admin.sections import SECTIONS
from django_plaxqueue.admin.site import SectionAdmin


def register(site: admin.AdminSite) -> None:
    """Add the screens to an admin site. The default site has them already."""
    site.register([model for model in SECTIONS if not site.is_registered(model)], SectionAdmin)


register(admin.site)
