"""Which database, primitives and queue a URL means."""

from functools import cached_property
from typing import Any
from uuid import UUID

from django.db import connections, router
from django.db.models import Model, QuerySet
from django.utils.translation import gettext as _
from django.views import View

from django_plaxqueue import models
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.stats import scope_of
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.db.database import table, write_alias
from django_plaxqueue.store.queries import scopes
from django_plaxqueue.store.queries.scopes import QueueName, Scope
from django_plaxqueue.values import scalars

#: The parameters that every link passes on.
NARROWING = ("database", "group", "primitive")


def split_queue(text: str) -> tuple[list[str], str]:
    """The group and the primitive, if the text is a full name, and the queue's own name."""
    *place, name = text.split("/")
    if len(place) != 2:
        return [], scalars.name(text, "queue")
    return [scalars.name(place[0], "group"), scalars.name(place[1], "primitive")], scalars.name(name, "queue")


class ScopedView(View):
    def param(self, name: str) -> str | None:
        return scalars.storable(self.request.GET.get(name, "").strip(), 1000) or None

    @cached_property
    def narrowing(self) -> dict[str, str]:
        return {name: value for name in NARROWING if (value := self.param(name))}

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
        """The scope and `queue`. A full name narrows the scope, and a bare one matches anywhere in it."""
        if not (given := self.param("queue")):
            return self.scope, None
        place, name = split_queue(given)
        return scope_of(self.scope.using, *place) if place else self.scope, name

    @cached_property
    def primitives(self) -> dict[UUID, str]:
        return scopes.members(self.target[0])

    @cached_property
    def several_primitives(self) -> bool:
        """Whether there is more than the default one. If not, screens about jobs do not mention them."""
        return scopes.several_primitives(self.scope.using)

    def no_primitive(self) -> NotFound:
        scope = self.target[0]
        if scope.primitive:
            return NotFound(_("There is no primitive %s.") % f"{scope.group}/{scope.primitive}")
        return NotFound(_("There is no primitive in group %s.") % scope.group)

    def rows(self, model: type[Model]) -> QuerySet[Any]:
        """A table's rows that belong to the scope."""
        scope = self.target[0]
        rows = table(model, scope.using)
        return rows.filter(primitive_id__in=list(self.primitives)) if scope.narrowed else rows

    def queue_of(self, row: Any) -> Queue:
        return Queue(Locator(self.scope.using, row.primitive_id), row.queue)

    def name_of(self, row: Any) -> QueueName:
        """A row's queue. As a parameter of a link, it means that queue and no other of the same name."""
        group, _slash, primitive = self.primitives.get(row.primitive_id, "-/-").partition("/")
        return QueueName(row.primitive_id, group, primitive, row.queue)
