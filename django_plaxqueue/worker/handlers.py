"""Declaring handlers, and finding them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from django_plaxqueue import conf
from django_plaxqueue.client import declarations
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue, get_queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.jobs.settle import Action
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.bodies import Codec
from django_plaxqueue.values.durations import Duration

F = TypeVar("F", bound=Callable[..., Any])
Backoff = Callable[[int], Duration]

ON_SUCCESS: dict[str, Action] = {"keep": "ack", "delete": "delete", "archive": "archive"}
#: A shorter lease would end before its first renewal.
SHORTEST_LEASE = 0.2


class Callback(Protocol):
    """An `on_dead`: the job that follows a death. It is on the dead job's database."""

    def address(self, dead: Address) -> Address: ...

    def row(self, body: str) -> Row: ...


@dataclass(frozen=True, slots=True)
class QueueCallback:
    """A handler's `on_dead`. Unless the queue is tied to a primitive, it is in that of the dead job."""

    queue: Queue

    def address(self, dead: Address) -> Address:
        if self.queue.locator.id == scalars.DEFAULT_PRIMITIVE:
            return dead._replace(queue=self.queue.name)
        return replace(self.queue.locator, using=dead.using).address(self.queue.name)

    def row(self, body: str) -> Row:
        # A batch of rows is sent as lines, and a body that was loaded from a fixture may have line breaks.
        return {"body": body.replace("\n", " ")}


@dataclass(slots=True)
class Handler:
    """How one kind of job is run. Durations are in seconds."""

    function: Callable[[Any], Any]
    lease: float | None = None
    timeout: float | None = None
    backoff: Backoff | None = None
    atomic: bool = False
    batch: int | None = None
    on_success: str = "keep"
    on_dead: Callback | None = None
    #: A task goes dead once it has raised more often than this, or raises anything but `retry_on`.
    retries: int | None = None
    retry_on: tuple[type[BaseException], ...] = (BaseException,)
    codec: Codec | None = None
    locator: Locator = field(default_factory=Locator)
    is_async: bool = field(init=False)

    def __post_init__(self) -> None:
        function = self.function
        self.is_async = iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)
        if self.is_async and self.atomic:
            raise InvalidArgument("atomic=True needs a sync function: Django has no async transactions.")


#: Stands in for a task's handler until its module has been imported, which a claiming thread must not do.
NOT_LOADED = Handler(print)


class TaskSource(Protocol):
    """What a Tasks backend gives the worker."""

    @property
    def queues(self) -> Collection[str]: ...

    @property
    def loaded(self) -> Mapping[str, Handler]: ...

    def handler(self, name: str) -> Handler | None: ...


#: By queue name. A name has several only where they are tied to different primitives or databases.
registry: dict[str, list[Handler]] = {}


def lease_seconds(value: object) -> float:
    seconds = durations.seconds(value, "lease", positive=True)
    if seconds < SHORTEST_LEASE:
        raise InvalidArgument(f"lease must be at least {SHORTEST_LEASE * 1000:g}ms, to be renewed in time.")
    return seconds


def options(
    *, lease: object = None, timeout: object = None, backoff: object = None, atomic: object = False
) -> dict[str, Any]:
    """Check the options that handlers and tasks share."""
    if backoff is not None and not callable(backoff):
        raise InvalidArgument("backoff must be a function from the attempt's number to a duration.")
    return {
        "lease": None if lease is None else lease_seconds(lease),
        "timeout": None if timeout is None else durations.seconds(timeout, "timeout", positive=True),
        "backoff": backoff,
        "atomic": scalars.flag(atomic, "atomic"),
    }


def handler(
    queue: str | Queue,
    *,
    lease: Duration | None = None,
    timeout: Duration | None = None,
    backoff: Backoff | None = None,
    atomic: bool = False,
    batch: int | None = None,
    on_success: str = "keep",
    on_dead: str | Queue | None = None,
) -> Callable[[F], F]:
    """Have the worker call a function for each job of a queue. Returning acks it; raising retries it."""
    client = queue if isinstance(queue, Queue) else get_queue(queue)
    checked = options(lease=lease, timeout=timeout, backoff=backoff, atomic=atomic)
    checked["batch"] = None if batch is None else scalars.whole(batch, "batch", 1, scalars.MAX_BATCH)
    checked["on_success"] = scalars.choice(on_success, "on_success", ON_SUCCESS)
    checked["on_dead"] = None if on_dead is None else _queue_callback(on_dead, client)

    def register(function: F) -> F:
        new = Handler(function, codec=client.codec, locator=client.locator, **checked)
        others = registry.setdefault(client.name, [])
        for old in [each for each in others if each.locator == new.locator]:
            # A module may be imported twice, and a test may declare a local handler in place of another.
            names = {_name(old.function), _name(function)}
            if len(names) > 1 and not any("<locals>" in name for name in names):
                raise ImproperlyConfigured(f"Queue {client.name} has two handlers: {' and '.join(names)}.")
            others.remove(old)
        others.append(new)
        return function

    return register


def _queue_callback(on_dead: object, source: Queue) -> QueueCallback:
    if not isinstance(on_dead, str | Queue):
        raise InvalidArgument(f"A handler's on_dead is a queue or its name, not {scalars.show(on_dead)}.")
    target = on_dead if isinstance(on_dead, Queue) else get_queue(scalars.name(on_dead, "queue (on_dead)"))
    if target.locator.using and target.locator.using != write_alias(source.locator.using):
        raise InvalidArgument("on_dead must be on the handler's database, to be sent exactly once.")
    in_same_primitive = target.locator.id == scalars.DEFAULT_PRIMITIVE
    if target.name == source.name and (in_same_primitive or target.locator == source.locator):
        raise InvalidArgument("on_dead must be another queue, or a job that always fails would never end.")
    return QueueCallback(target)


def discover() -> TaskSource | None:
    """Import the modules that declare handlers, and return the site's tasks if it has our backend."""
    declarations.load(conf.settings().imports)
    for params in getattr(settings, "TASKS", {}).values():
        if source := getattr(import_string(params["BACKEND"]), "task_source", None):
            return source()  # type: ignore[no-any-return]
    return None


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"
