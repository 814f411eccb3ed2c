"""Finding a client's database and primitive, on first use and not before."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID

from django_plaxqueue.errors import NotFound
from django_plaxqueue.store import primitives
from django_plaxqueue.store.database import write_alias
from django_plaxqueue.store.statements import Address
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
        """The alias and the id. A name is looked up afresh: it may have been deleted and made again."""
        using = write_alias(self.using)
        if self.id:
            return using, self.id
        self._last_seen[using] = primitives.find_id(using, self.group, self.name)
        return using, self._last_seen[using]

    def address(self, queue: str) -> Address:
        return Address(*self.resolve(), queue)

    def call(self, queue: str, function: Callable[[Address], T]) -> T:
        """Spare the look-up, for a function that raises NotFound if the primitive is gone."""
        using = write_alias(self.using)
        if self.id:
            return function(Address(using, self.id, queue))
        if known := self._last_seen.get(using):
            try:
                return function(Address(using, known, queue))
            except NotFound:
                if self.resolve()[1] == known:
                    raise
        return function(self.address(queue))
