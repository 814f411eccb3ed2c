"""Finding a client's database and primitive, on first use and not before."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID

from django_plaxqueue.errors import NotFound
from django_plaxqueue.store import primitives
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.primitives import PrimitiveInfo
from django_plaxqueue.store.statements import EVERY_QUEUE, Address
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE

T = TypeVar("T")


@dataclass(slots=True)
class Locator:
    """A primitive, by its id or else by its group and name. The arguments are checked already."""

    using: str | None = None
    id: UUID | None = None
    group: str = DEFAULT_NAME
    name: str = DEFAULT_NAME
    _last_seen: dict[str, UUID] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.id is None and self.group == self.name == DEFAULT_NAME:
            self.id = DEFAULT_PRIMITIVE

    def info(self) -> PrimitiveInfo:
        """Look the primitive up. Raises NotFound."""
        using = write_alias(self.using)
        if self.id:
            return primitives.by_id(using, self.id)
        found = primitives.by_name(using, self.group, self.name)
        self._last_seen[using] = found.id
        return found

    def resolve(self) -> tuple[str, UUID]:
        """The alias and the id, looked up afresh: the primitive may have been deleted, or made again."""
        return write_alias(self.using), DEFAULT_PRIMITIVE if self.id == DEFAULT_PRIMITIVE else self.info().id

    def address(self, queue: str = EVERY_QUEUE) -> Address:
        return Address(*self.resolve(), queue)

    def last_known(self, queue: str) -> Address:
        """The address as it was last known, which spares the look-up."""
        using = write_alias(self.using)
        known = self.id or self._last_seen.get(using)
        return Address(using, known, queue) if known else self.address(queue)

    def call(self, queue: str, function: Callable[[Address], T]) -> T:
        """Call a function with the last known address, and with a fresh one if it raises NotFound."""
        address = self.last_known(queue)
        try:
            return function(address)
        except NotFound:
            if self.id or (fresh := self.address(queue)) == address:
                raise
        return function(fresh)

    def change(self, queue: str, function: Callable[[Address], T]) -> T:
        """As call(), for a function that returns something false where the other would raise NotFound."""
        address = self.last_known(queue)
        if (result := function(address)) or self.id or (fresh := self.address(queue)) == address:
            return result
        return function(fresh)
