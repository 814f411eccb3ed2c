"""What every screen shares: its permission, its scope, its links, its paging and its errors."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlencode
from uuid import UUID

import django
import psycopg
from django.contrib.admin import AdminSite
from django.core import signing
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.paginator import Page, Paginator
from django.db import ProgrammingError, connections, router
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import register_converter, reverse
from django.urls.converters import StringConverter
from django.utils.translation import gettext as _
from django.views import View

from django_plaxqueue import models
from django_plaxqueue.admin.site import SCREENS, SECTIONS, has_permission
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.stats import scope_of
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.store.db.database import connection_for, table, write_alias
from django_plaxqueue.store.queries import scopes
from django_plaxqueue.store.queries.scopes import Scope
from django_plaxqueue.store.statements import acting_as
from django_plaxqueue.values import records, scalars
from django_plaxqueue.values.scalars import DEFAULT_NAME

PAGE = 50
#: The most jobs that a count reads: on a page with few rows, and on any other.
CAPS, FEW_ROWS = (1000, 100), 12
#: How many rows a page looks through for something that no index finds: at first, and when asked for more.
WINDOWS = (5_000, 500_000)
#: The parameters that every link passes on.
NARROWING = ("database", "group", "primitive")


class JobIdConverter(StringConverter):
    """A job's number, or the id of a task's result."""

    regex = "[0-9]+(?:-[0-9a-f]+)?"


register_converter(JobIdConverter, "plaxqueue_job_id")


class Screen(View):
    section: ClassVar[type[Model]]
    route: ClassVar[str]
    template: ClassVar[str]
    #: Needed beside the permission to see the section.
    permission: ClassVar[str | None] = None
    #: For the button that leads here.
    label: ClassVar[Any] = ""
    destructive: ClassVar[bool] = False
    site: AdminSite = None  # type: ignore[assignment]

    def __init_subclass__(cls, section: type[Model] | None = None, name: str = "changelist") -> None:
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
        except ProgrammingError as error:
            if not isinstance(error.__cause__, psycopg.errors.UndefinedTable):
                raise
            return self.explain(_("This database has no queue tables yet. Run manage.py migrate."), 200)

    def get(self, request: HttpRequest) -> HttpResponseBase:
        return self.render(self.template, self.context())

    def context(self) -> dict[str, Any]:
        return {}

    def explain(self, message: str, status: int) -> HttpResponse:
        return self.render("error", {"title": _("This cannot be shown"), "message": message}, status)

    def render(self, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
        tabs = {f"{model._meta.model_name}_changelist": label for model, (label, _) in SECTIONS.items()}
        shared = {
            **self.site.each_context(self.request),
            "screen": self,
            "title": SECTIONS[self.section][0],
            "tabs": [(name, label) for name, label in tabs.items() if self.permitted(name)],
            "tab": (self.home, tabs[self.home]),
            "listed_breadcrumbs": django.VERSION >= (6, 1),
        }
        return render(self.request, f"admin/plaxqueue/{template}.html", shared | context, status=status)

    # What the URL asks for.

    def param(self, name: str) -> str | None:
        return scalars.storable(self.request.GET.get(name, "").strip(), 1000) or None

    @cached_property
    def databases(self) -> list[str]:
        others = [
            alias
            for alias in connections
            if connections[alias].vendor == "postgresql" and router.allow_migrate_model(alias, models.Job)
        ]
        return list(dict.fromkeys([write_alias(), *others]))

    @cached_property
    def scope(self) -> Scope:
        using = scalars.choice(self.param("database") or self.databases[0], "database", self.databases)
        return scope_of(using, self.param("group"), self.param("primitive"))

    @cached_property
    def target(self) -> tuple[Scope, str | None]:
        """The scope, narrowed further by `queue`: a full name, or a bare one within the scope."""
        scope, given = self.scope, self.param("queue")
        if not given:
            return scope, None
        *place, name = given.split("/")
        if len(place) == 2:
            scope = scope_of(scope.using, *place)
        elif not scope.primitive and scope.group in (None, DEFAULT_NAME):
            scope = scope_of(scope.using, None, DEFAULT_NAME)
        return scope, scalars.name(name if len(place) == 2 else given, "queue")

    @cached_property
    def primitives(self) -> dict[UUID, str]:
        return scopes.members(self.target[0])

    def rows(self, model: type[Model]) -> QuerySet[Any]:
        """A table's rows that belong to the scope."""
        scope = self.target[0]
        rows = table(model, scope.using)
        return rows.filter(primitive_id__in=list(self.primitives)) if scope.narrowed else rows

    def queue_of(self, row: Any) -> Queue:
        return Queue(Locator(self.scope.using, row.primitive_id), row.queue)

    def name_of(self, row: Any) -> str:
        """The full name of a row's queue."""
        primitive = self.primitives.get(row.primitive_id, _("(deleted)"))
        return scopes.label(row.primitive_id, primitive, row.queue)

    # Links.

    @property
    def home(self) -> str:
        return f"{self.section._meta.model_name}_changelist"

    @cached_property
    def narrowing(self) -> dict[str, str]:
        return {name: value for name in NARROWING if (value := self.param(name))}

    def link(self, name: str, pk: int | None = None, /, **params: Any) -> str:
        """Another screen's URL, in this one's scope. A parameter that is None is left out."""
        if name not in self._paths:
            args = () if pk is None else ["0"]
            self._paths[name] = reverse(
                f"admin:django_plaxqueue_{name}", args=args, current_app=self.site.name
            )
        path = self._paths[name] if pk is None else f"{self._paths[name].removesuffix('0/')}{pk}/"
        return _url(path, (self.narrowing | params).items())

    def here(self, **changes: Any) -> str:
        """This URL with other parameters, from its first page."""
        given = self.request.GET.dict() | {"page": None, "after": None} | changes
        return _url(self.request.path, given.items())

    # Paging.

    def numbered(self, rows: Any) -> Page[Any]:
        """One page of a list that is as long as the queues or primitives are many."""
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


def _url(path: str, params: Iterable[tuple[str, Any]]) -> str:
    query = urlencode([(name, str(value)) for name, value in params if value is not None], safe="/")
    return f"{path}?{query}" if query else path
