"""Which jobs a worker runs, and with which handler."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import models, table
from django_plaxqueue.store.jobs.due import Due
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import queue_patterns
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE
from django_plaxqueue.worker.estimate import RuntimeEstimate
from django_plaxqueue.worker.handlers import Handler, TaskSource, registry

EVERY = "*"
DEFAULT_LEASE = 30.0


@dataclass(frozen=True, slots=True)
class PrimitiveName:
    """A primitive's id, with the names that handlers and flags know it by."""

    id: UUID = DEFAULT_PRIMITIVE
    group: str = DEFAULT_NAME
    name: str = DEFAULT_NAME

    def matches(self, locator: Locator) -> bool:
        return (
            self.id == locator.id if locator.id else (self.group, self.name) == (locator.group, locator.name)
        )


@dataclass(eq=False, slots=True)
class Route:
    """The plain jobs of one queue, with their handler, or its tasks, each of which has its own."""

    address: Address
    primitive: PrimitiveName
    handler: Handler | None
    lease: float
    runtime: RuntimeEstimate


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
        """`queues` are names or patterns.

        With no group or primitive: the default one, and any that a handler is tied to.
        """
        self.using, self.tasks, self.queues, self.lease = using, tasks, queues, lease
        self.scoped = bool(group or primitive)
        self.group = None if group == EVERY else group or DEFAULT_NAME
        self.primitive = primitive if self.scoped else DEFAULT_NAME
        self.primitives = {str(DEFAULT_PRIMITIVE): PrimitiveName()}
        self._by_queue: dict[tuple[str, bool], RuntimeEstimate] = {}
        self._by_function: dict[int, RuntimeEstimate] = {}
        self._known: dict[tuple[PrimitiveName, str, bool], Route | None] = {}

    def serves(self, queue: str) -> bool:
        return queue_patterns.selects(self.queues, queue)

    def handlers(self) -> list[tuple[str, Handler]]:
        """Those of the served queues that are for this database."""
        return [(name, handler) for name in registry if self.serves(name) for handler in self._handlers(name)]

    def require_work(self) -> None:
        served = [name for name, _ in self.handlers()]
        missing = [each for each in queue_patterns.included(self.queues) if not fnmatch.filter(served, each)]
        if self.tasks is None and (missing or not served):
            raise InvalidArgument(
                f"There is no handler{' for ' + ', '.join(missing) if missing else ''} on database "
                f"{self.using!r}, and no Tasks backend. Declare one with @handler in an app's queues.py."
            )

    def of(self, due: Due) -> list[Route]:
        """The routes that would take this work."""
        if due.stopped or due.group is None or due.primitive is None:
            return []
        primitive = self.primitives[str(due.primitive_id)] = PrimitiveName(
            due.primitive_id, due.group, due.primitive
        )
        kinds = (False, True) if due.tasks is None else (due.tasks,)
        return [route for tasks in kinds if (route := self.find(primitive, due.queue, tasks))]

    def look_up(self, id: UUID) -> PrimitiveName | None:
        """Look a primitive up, unless it has been seen already."""
        if str(id) not in self.primitives:
            for row in table(models.Primitive, self.using).filter(id=id).values_list("id", "group", "name"):
                self.primitives[str(id)] = PrimitiveName(*row)
        return self.primitives.get(str(id))

    def find(self, primitive: PrimitiveName, queue: str, tasks: bool) -> Route | None:
        if (primitive, queue, tasks) not in self._known:
            self._known[primitive, queue, tasks] = self._make(primitive, queue, tasks)
        return self._known[primitive, queue, tasks]

    def at(self, address: Address, tasks: bool) -> Route | None:
        primitive = self.look_up(address.primitive)
        return self.find(primitive, address.queue, tasks) if primitive else None

    def _make(self, primitive: PrimitiveName, queue: str, tasks: bool) -> Route | None:
        address = Address(self.using, primitive.id, queue)
        in_scope = self.primitive == str(primitive.id) or (
            self.group in (None, primitive.group) and self.primitive in (None, primitive.name)
        )
        if not self.serves(queue) or (self.scoped and not in_scope):
            return None
        if tasks:
            return self._route(address, primitive, None) if self.tasks and in_scope else None
        handlers = self._handlers(queue)
        # A handler that names this primitive wins over one that names none.
        found = [each for each in handlers if primitive.matches(each.locator)]
        found += [each for each in handlers if in_scope and each.locator.id == DEFAULT_PRIMITIVE]
        return self._route(address, primitive, found[0]) if found else None

    def _route(self, address: Address, primitive: PrimitiveName, handler: Handler | None) -> Route:
        similar = self._by_function.setdefault(id(handler.function), RuntimeEstimate()) if handler else None
        runtime = self._by_queue.setdefault((address.queue, handler is None), RuntimeEstimate(similar))
        return Route(address, primitive, handler, (handler and handler.lease) or self.lease, runtime)

    def _handlers(self, queue: str) -> list[Handler]:
        found = [each for each in registry.get(queue, ()) if each.locator.using in (None, self.using)]
        return sorted(found, key=lambda each: each.locator.using is None)
