"""Adding the screens to an AdminSite: one ModelAdmin for each section, with none of its usual views."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db import connections
from django.db.models import Model
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest
from django.urls import URLPattern, path, reverse_lazy
from django.utils.translation import gettext_lazy as _
from django.views.generic import RedirectView

from django_plaxqueue import models

if TYPE_CHECKING:
    from django_plaxqueue.admin.screen import Screen

#: In the order of their tabs, each section's label and the permission to see it.
SECTIONS: dict[type[Model], tuple[Any, str]] = {
    models.Overview: (_("Overview"), "view_job"),
    models.Job: (_("Jobs"), "view_job"),
    models.DeadLetter: (_("Dead letters"), "view_job"),
    models.ArchivedJob: (_("Archive"), "view_archivedjob"),
    models.Schedule: (_("Schedules"), "view_schedule"),
    models.Worker: (_("Workers"), "view_worker"),
    models.Primitive: (_("Primitives"), "view_primitive"),
    models.Snapshot: (_("Snapshots"), "view_snapshot"),
    models.Subscription: (_("Subscriptions"), "view_subscription"),
    models.Token: (_("Tokens"), "view_token"),
    models.AuditEntry: (_("Audit log"), "view_auditentry"),
}

#: By the end of its URL's name, such as "job_changelist".
SCREENS: dict[str, type["Screen"]] = {}


def has_permission(request: HttpRequest, codename: str) -> bool:
    return request.user.has_perm(f"django_plaxqueue.{codename}")


class SectionAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def get_urls(self) -> list[URLPattern]:
        prefix = f"django_plaxqueue_{self.opts.model_name}"
        urls = [
            path(screen.route, self._view(screen), name=f"django_plaxqueue_{name}")
            for name, screen in SCREENS.items()
            if screen.section is self.model
        ]
        if f"{self.opts.model_name}_change" not in SCREENS:
            # The widget of a site's own foreign key to this model links here.
            to_list = RedirectView.as_view(
                url=reverse_lazy(f"admin:{prefix}_changelist", current_app=self.admin_site.name)
            )
            urls.append(path("<pk>/change/", self.admin_site.admin_view(to_list), name=f"{prefix}_change"))
        return urls

    def _view(self, screen: type["Screen"]) -> Any:
        view: Any = self.admin_site.admin_view(screen.as_view(site=self.admin_site))
        view.login_url = reverse_lazy("admin:login", current_app=self.admin_site.name)
        # Each batch commits alone, so that a long action holds no lock for long.
        for alias in connections:
            view = non_atomic_requests(alias)(view)
        return view

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return has_permission(request, SECTIONS[self.model][1])

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
