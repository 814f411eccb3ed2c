"""What every screen shares: its permission, its links, its paging and its errors."""

from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import urlencode

import django
from django.contrib.admin import AdminSite
from django.core import signing
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.paginator import Page, Paginator
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import register_converter, reverse
from django.urls.converters import StringConverter
from django.utils.translation import gettext as _

from django_plaxqueue import models
from django_plaxqueue.admin.scoped import ScopedView
from django_plaxqueue.admin.sections import SECTIONS, has_permission
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.store.db.database import connection_for
from django_plaxqueue.store.queries.scopes import QueueName
from django_plaxqueue.store.statements import acting_as
from django_plaxqueue.values import records

PAGE = 50
#: The most jobs that a count reads: on a page with up to FEW_ROWS rows, and on any other.
CAPS, FEW_ROWS = (1000, 100), 12
#: How many rows a page looks through for something that no index finds: at first, and when asked for more.
WINDOWS = (5_000, 500_000)

#: Every screen, by the end of its URL's name, such as "job_changelist".
SCREENS: dict[str, type["Screen"]] = {}


class JobIdConverter(StringConverter):
    """A job's number, or the id of a task's result."""

    regex = "[0-9]+(?:-[0-9a-f]+)?"


register_converter(JobIdConverter, "plaxqueue_job_id")


class Screen(ScopedView):
    section: ClassVar[type[Model]]
    route: ClassVar[str]
    template: ClassVar[str]
    #: Needed beside the permission to see the section.
    permission: ClassVar[str | None] = None
    #: For the button that leads here.
    label: ClassVar[Any] = ""
    destructive: ClassVar[bool] = False
    #: Whether the page keeps itself up to date.
    live: ClassVar[bool] = False
    #: False for a page that has something to show where there is no primitive.
    needs_primitive: ClassVar[bool] = True
    #: Whether the parameter `tenant` filters its jobs. Every link between two such screens passes it on.
    by_tenant: ClassVar[bool] = False
    site: AdminSite = None  # type: ignore[assignment]

    def __init_subclass__(cls, section: type[Model] | None = None, name: str = "changelist") -> None:
        """A subclass that names its `section` gets a URL there."""
        if section:
            cls.section = section
            cls.route = {"changelist": "", "change": "<plaxqueue_job_id:id>/"}.get(name, f"{name}/")
            SCREENS[f"{section._meta.model_name}_{name}"] = cls

    @classmethod
    def allows(cls, request: HttpRequest) -> bool:
        return all(
            has_permission(request, name) for name in (SECTIONS[cls.section][1], cls.permission) if name
        )

    def permitted(self, name: str) -> "type[Screen] | None":
        """Another screen, if this user may use it."""
        return SCREENS[name] if SCREENS[name].allows(self.request) else None

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        request.current_app = self.site.name
        if not self.allows(request):
            raise PermissionDenied
        self._paths: dict[str, str] = {}
        try:
            connection_for(self.scope.using)
            with acting_as(f"admin {request.user.get_username()}"):
                return super().dispatch(request)
        except PlaxQueueError as error:
            return self.explain(str(error), error.status)
        except ImproperlyConfigured as error:
            return self.explain(str(error), 200)

    def get(self, request: HttpRequest) -> HttpResponseBase:
        if self.needs_primitive and self.target[0].narrowed and not self.primitives:
            raise self.no_primitive()
        return self.render(self.template, self.context())

    def context(self) -> dict[str, Any]:
        return {}

    def explain(self, message: str, status: int) -> HttpResponse:
        self.several_primitives = False  # The database may be what is wrong.
        context = {"title": _("This cannot be shown"), "message": message, "live": False}
        return self.render("error", context, status)

    def render(self, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
        tabs = {f"{model._meta.model_name}_changelist": label for model, (label, _) in SECTIONS.items()}
        narrowed = self.param("group") or self.param("primitive")
        show_primitives = narrowed or self.section is models.Primitive or self.several_primitives
        shared = self.site.each_context(self.request)
        if not show_primitives:
            del tabs["primitive_changelist"]
            # The sidebar leaves them out too. The site's index does not, so that a second can be made.
            shared["available_apps"] = [
                app | {"models": [row for row in app["models"] if row.get("model") is not models.Primitive]}
                for app in shared["available_apps"]
            ]
        shared |= {
            "screen": self,
            "title": SECTIONS[self.section][0],
            "tabs": [(name, label) for name, label in tabs.items() if self.permitted(name)],
            "tab": (self.home, tabs[self.home]),
            "show_primitives": show_primitives,
            "live": self.live,
            "listed_breadcrumbs": django.VERSION >= (6, 1),
        }
        return render(self.request, f"admin/plaxqueue/{template}.html", shared | context, status=status)

    # Links.

    @property
    def home(self) -> str:
        return f"{self.section._meta.model_name}_changelist"

    def link(self, name: str, pk: int | None = None, /, **params: Any) -> str:
        """Another screen's URL, in this one's scope. A parameter that is None is left out."""
        if name not in self._paths:
            args = () if pk is None else ["0"]
            self._paths[name] = reverse(
                f"admin:django_plaxqueue_{name}", args=args, current_app=self.site.name
            )
        path = self._paths[name] if pk is None else f"{self._paths[name].removesuffix('0/')}{pk}/"
        tenant = self.param("tenant") if self.by_tenant and SCREENS[name].by_tenant else None
        return self._url(path, {**self.narrowing, "tenant": tenant, **params})

    def here(self, **changes: Any) -> str:
        """This URL with other parameters, from its first page."""
        given = self.request.GET.dict() | {"page": None, "after": None} | changes
        return self._url(self.request.path, given)

    def _url(self, path: str, params: dict[str, Any]) -> str:
        def spell(value: Any) -> str:
            return value.full if isinstance(value, QueueName) and self.several_primitives else str(value)

        given = [(name, spell(value)) for name, value in params.items() if value is not None]
        return f"{path}?{urlencode(given, safe='/')}" if given else path

    # Paging.

    def numbered(self, rows: Any) -> Page[Any]:
        """One numbered page of a list that is short enough to count, such as that of queues."""
        return Paginator(rows, PAGE).get_page(self.param("page"))

    def by_cursor(
        self, listing: object, fetch: Callable[[str | None], records.Page[int]]
    ) -> records.Page[int]:
        """One page of ids from a listing of any length. Its cursor is good for that listing alone."""
        signer, cursor = signing.Signer(salt=f"plaxqueue {listing}"), self.param("after")
        try:
            ids = fetch(signer.unsign(cursor) if cursor else None)
        except signing.BadSignature:
            raise InvalidArgument(_("This link is to a page of another listing. Start again.")) from None
        return records.Page(ids.data, ids.next and signer.sign(ids.next))

    def cap(self, rows: int) -> int | None:
        """The most jobs to count for each row of a page with this many rows."""
        return None if self.param("exact") else CAPS[rows > FEW_ROWS]

    @property
    def window(self) -> int:
        return WINDOWS[bool(self.param("after"))]
