"""Schedules that a site makes at run time. They live in the database alone."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import cache
from typing import Any, Literal
from uuid import UUID

from django_plaxqueue import conf
from django_plaxqueue.client import declarations, schedules
from django_plaxqueue.client.declarations import Declaration
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.schedule_slots import next_slot
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.values import scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.scalars import DEFAULT_NAME


def save_schedule(
    name: str,
    *,
    cron: str | None = None,
    every: Duration | None = None,
    timezone: str | tzinfo | None = None,
    queue: str | Queue | None = None,
    body: Any = None,
    task: Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    missed: Literal["one", "all", "none"] = "one",
    overlap: bool = True,
    **options: Any,
) -> None:
    """Store a schedule, or replace the saved one of that name, as part of the caller's transaction.

    It takes the arguments of schedule(), and raises on a mistake.
    """
    save(
        Declaration(
            name, "", cron, every, timezone, queue, body, task, args, kwargs, missed, overlap, options
        )
    )


def check(declaration: Declaration) -> tuple[str, dict[str, Any]]:
    """All that save() can check without a query. It returns the alias and the definition."""
    defined = declaration.define()
    _load_declarations(conf.settings().imports)
    for each in declarations.declared:
        if each.name == declaration.name:
            raise _declared_in_code(each.name)
    return defined


def save(declaration: Declaration) -> None:
    using, definition = check(declaration)
    # Stored by id, so that it is deleted with its primitive, and never sends to a later one of that name.
    primitive = str(primitive_of(using, definition))
    definition |= {"primitive_id": primitive, "group": DEFAULT_NAME, "primitive": DEFAULT_NAME}
    first = next_slot(definition, store.clock(using, declaration.name))
    if not store.define(using, declaration.name, definition, None, first):
        raise _declared_in_code(declaration.name)


def primitive_of(using: str, definition: dict[str, Any]) -> UUID:
    """The id of the primitive that a definition sends to. It must exist."""
    given = definition["primitive_id"] and UUID(definition["primitive_id"])
    return Locator(using, given, definition["group"], definition["primitive"]).resolve()[1]


def delete_schedule(name: str, using: str | None = None) -> None:
    """Delete a saved schedule, as part of the caller's transaction. The jobs that it has sent stay."""
    name, using = scalars.name(name, "schedule"), write_alias(using)
    with store.locking(using):
        store.delete(using, find_saved(using, name, lock=True))


def find_saved(using: str, name: str, *, lock: bool = False) -> store.Stored:
    stored = schedules.find(using, name, lock=lock)
    if not stored.saved:
        raise _declared_in_code(name)
    return stored


asave_schedule = twin(save_schedule)
adelete_schedule = twin(delete_schedule)


@cache
def _load_declarations(imports: tuple[str, ...]) -> None:
    """Import the declared schedules: a web process may not have, and they may not be stored yet."""
    declarations.load(imports)


def _declared_in_code(name: str) -> InvalidArgument:
    return InvalidArgument(
        f"Schedule {name!r} is declared in code, so only the code can change or remove it. It can be paused."
    )
