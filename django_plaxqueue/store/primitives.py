"""Primitives as rows."""

from uuid import UUID

from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.database import execute


def find_id(using: str, group: str, name: str) -> UUID:
    sql = 'SELECT id FROM plaxqueue_primitive WHERE "group" = %(group)s AND name = %(name)s'
    for (id,) in execute(using, sql, {"group": group, "name": name}):
        return id  # type: ignore[no-any-return]
    raise NotFound(f"There is no primitive {name!r} in group {group!r}.")
