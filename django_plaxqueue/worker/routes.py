"""Which jobs a worker runs, and with which handler."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import models, table
from django_plaxqueue.store.jobs.due import Due
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE
from django_plaxqueue.worker.handlers import Handler, TaskSource, registry

EVERY = "*"
DEFAULT_LEASE = 30.0


@dataclass(frozen=True, slots=True)
class Place:
    """A primitive."""

    id: UUID = DEFAULT_PRIMITIVE
    group: str = DEFAULT_NAME
    name: str = DEFAULT_NAME

    def matches(self, locator: Locator) -> bool:
        return (
            self.id == locator.id if locator.id else (self.group, self.name) == (locator.group, locator.name)
        )


@dataclass(slots=True)
class Pace:
    """How long a queue's runs have been taking."""

    #: Shared by the queues that have the same function, and set by whichever of them ran last.
    kin: "Pace | None" = None
    seconds: float | None = None

    @property
    def expected(self) -> float | None:
        return self.kin.seconds if self.seconds is None and self.kin else self.seconds

    def forget(self) -> None:
        self.kin = self.seconds = None

    def add(self, seconds: float) -> None:
        # Quick to rise and slow to fall: too small a prefetch only costs speed.
        known = self.seconds or seconds
        self.seconds = known + (seconds - known) * (0.25 if seconds > known else 0.1)
        if self.kin:
            self.kin.seconds = self.seconds


@dataclass(eq=False, slots=True)
class Route:
    """The plain jobs of one queue, with their handler, or its tasks, each of which has its own."""

    address: Address
    handler: Handler | None
    lease: float
    pace: Pace


class Routes:
    def __init__(
        self,
        using: str,
        tasks: TaskSource | None,
        queues: Sequence[str] = (),
        group: str | None = None,
        primitive: str | None = None,
        lease: float = DEFAULT_LEASE,
    ) -> None:
        """With no group or primitive: the default one, and any that a handler is tied to."""
        self.using, self.tasks, self.queues, self.lease = using, tasks, queues, lease
        self.scoped = bool(group or primitive)
        self.group = None if group == EVERY else group or DEFAULT_NAME
        self.primitive = primitive if self.scoped else DEFAULT_NAME
        self.places = {str(DEFAULT_PRIMITIVE): Place()}
        self._paces: dict[tuple[str, bool], Pace] = {}
        self._kin: dict[int, Pace] = {}
        self._known: dict[tuple[Place, str, bool], Route | None] = {}

    def handlers(self) -> list[tuple[str, Handler]]:
        """Those of the served queues that are for this database."""
        return [(name, handler) for name in self.queues or registry for handler in self._handlers(name)]

    def require_work(self) -> None:
        missing = [name for name in self.queues if not self._handlers(name)]
        if self.tasks is None and (missing or not self.handlers()):
            raise InvalidArgument(
                f"There is no handler{' for ' + ', '.join(missing) if missing else ''} on database "
                f"{self.using!r}, and no Tasks backend. Declare one with @handler in an app's queues.py."
            )

    def of(self, due: Due) -> list[Route]:
        """The routes that would take this work."""
        if due.stopped or due.group is None or due.primitive is None:
            return []
        place = self.places[str(due.primitive_id)] = Place(due.primitive_id, due.group, due.primitive)
        kinds = (False, True) if due.tasks is None else (due.tasks,)
        return [route for tasks in kinds if (route := self.find(place, due.queue, tasks))]

    def place(self, id: UUID) -> Place | None:
        """Look a primitive up, unless it has been seen already."""
        if str(id) not in self.places:
            for row in table(models.Primitive, self.using).filter(id=id).values_list("id", "group", "name"):
                self.places[str(id)] = Place(*row)
        return self.places.get(str(id))

    def find(self, place: Place, queue: str, tasks: bool) -> Route | None:
        if (place, queue, tasks) not in self._known:
            self._known[place, queue, tasks] = self._make(place, queue, tasks)
        return self._known[place, queue, tasks]

    def _make(self, place: Place, queue: str, tasks: bool) -> Route | None:
        address = Address(self.using, place.id, queue)
        in_scope = self.primitive == str(place.id) or (
            self.group in (None, place.group) and self.primitive in (None, place.name)
        )
        if (self.queues and queue not in self.queues) or (self.scoped and not in_scope):
            return None
        if tasks:
            return self._route(address, None) if self.tasks and in_scope else None
        handlers = self._handlers(queue)
        # A handler that is tied to this primitive goes before one that serves wherever the worker does.
        found = [each for each in handlers if place.matches(each.locator)]
        found += [each for each in handlers if in_scope and each.locator.id == DEFAULT_PRIMITIVE]
        return self._route(address, found[0]) if found else None

    def _route(self, address: Address, handler: Handler | None) -> Route:
        kin = self._kin.setdefault(id(handler.function), Pace()) if handler else None
        pace = self._paces.setdefault((address.queue, handler is None), Pace(kin))
        return Route(address, handler, (handler and handler.lease) or self.lease, pace)

    def _handlers(self, queue: str) -> list[Handler]:
        found = [each for each in registry.get(queue, ()) if each.locator.using in (None, self.using)]
        return sorted(found, key=lambda each: each.locator.using is None)
