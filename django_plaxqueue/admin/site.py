"""Adding the screens to an AdminSite: one ModelAdmin for each section, with none of its usual views."""

from typing import Any

from django.contrib import admin
from django.db import connections
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest
from django.urls import URLPattern, path, reverse_lazy
from django.views.generic import RedirectView

from django_plaxqueue.admin.screen import SCREENS, Screen
from django_plaxqueue.admin.sections import SECTIONS, has_permission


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

    def _view(self, screen: type[Screen]) -> Any:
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
