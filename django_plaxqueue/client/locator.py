"""Finding a client's database and primitive, on first use and not before."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID

from django_plaxqueue.errors import NotFound
from django_plaxqueue.store import primitives
from django_plaxqueue.store.db.database import write_alias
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

    def resolve(self) -> tuple[str, UUID]:
        """The alias and the id, looked up afresh: the primitive may have been deleted, or made again."""
        using = write_alias(self.using)
        if self.id == DEFAULT_PRIMITIVE:
            return using, DEFAULT_PRIMITIVE
        if self.id:
            return using, primitives.by_id(using, self.id).id
        self._last_seen[using] = primitives.find_id(using, self.group, self.name)
        return using, self._last_seen[using]

    def address(self, queue: str = EVERY_QUEUE) -> Address:
        return Address(*self.resolve(), queue)

    def assumed(self, queue: str) -> Address:
        """The address as it was last known, which spares the look-up."""
        using = write_alias(self.using)
        known = self.id or self._last_seen.get(using)
        return Address(using, known, queue) if known else self.address(queue)

    def call(self, queue: str, function: Callable[[Address], T]) -> T:
        """Call a function with the last known address, and with a fresh one if it raises NotFound."""
        address = self.assumed(queue)
        try:
            return function(address)
        except NotFound:
            if self.id or (fresh := self.address(queue)) == address:
                raise
        return function(fresh)

    def change(self, queue: str, function: Callable[[Address], T]) -> T:
        """The same, for a function that returns something false in place of raising."""
        address = self.assumed(queue)
        if (result := function(address)) or self.id or (fresh := self.address(queue)) == address:
            return result
        return function(fresh)
