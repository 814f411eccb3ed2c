"""What one remote caller can reach: the primitives of a group, and some topics."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from uuid import UUID

from django_plaxqueue.client.primitive import Primitive, get_primitive
from django_plaxqueue.errors import Forbidden, NotFound
from django_plaxqueue.store import primitives
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.primitives import PrimitiveInfo
from django_plaxqueue.values import scalars


@dataclass(frozen=True, slots=True)
class Access:
    group: str
    topics: Collection[str]
    using: str | None

    def primitives(self) -> list[PrimitiveInfo]:
        return primitives.listed(write_alias(self.using), group=self.group)

    def primitive(self, id_or_name: str) -> Primitive:
        """Another group's id is answered just like an id that nobody has."""
        # Text in the form of an id is also a valid name, and is tried as one next.
        if len(id_or_name) == 36:
            with suppress(ValueError, NotFound):
                found = get_primitive(id=UUID(id_or_name), using=self.using)
                if found.group == self.group:
                    return found
        return _by_name(id_or_name, self.group, self.using)

    def topic(self, name: str) -> str:
        if scalars.name(name, "topic") not in self.topics:
            granted = ", ".join(self.topics) or "none"
            raise Forbidden(f"Topic {name} was not granted by the site's operator. Granted: {granted}.")
        return name


# Cached, so that sends and receives skip the look-up of the name. Its attributes go stale: use info().
@lru_cache(maxsize=1024)
def _by_name(name: str, group: str, using: str | None) -> Primitive:
    return get_primitive(name, group=group, using=using)
