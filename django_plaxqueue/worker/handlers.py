"""Declaring handlers, and finding them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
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
from django_plaxqueue.store.jobs.settle import Action
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.bodies import Codec
from django_plaxqueue.values.durations import Duration

F = TypeVar("F", bound=Callable[..., Any])
Backoff = Callable[[int], Duration]

ON_SUCCESS: dict[str, Action] = {"keep": "ack", "delete": "delete", "archive": "archive"}
#: A shorter lease would end before its first renewal.
SHORTEST_LEASE = 0.2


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
) -> Callable[[F], F]:
    """Have the worker call a function for each job of a queue. Returning acks it; raising retries it."""
    client = queue if isinstance(queue, Queue) else get_queue(queue)
    checked = options(lease=lease, timeout=timeout, backoff=backoff, atomic=atomic)
    checked["batch"] = None if batch is None else scalars.whole(batch, "batch", 1, scalars.MAX_BATCH)
    checked["on_success"] = scalars.choice(on_success, "on_success", ON_SUCCESS)

    def register(function: F) -> F:
        new = Handler(function, codec=client.codec, locator=client.locator, **checked)
        others = registry.setdefault(client.name, [])
        for old in [each for each in others if each.locator == new.locator]:
            # A handler declared inside a test replaces the one before it.
            names = {_name(old.function), _name(function)}
            if len(names) > 1 and not any("<locals>" in name for name in names):
                raise ImproperlyConfigured(f"Queue {client.name} has two handlers: {' and '.join(names)}.")
            others.remove(old)
        others.append(new)
        return function

    return register


def discover() -> TaskSource | None:
    """Import the modules that declare handlers, and return the site's tasks if it has our backend."""
    declarations.load(conf.settings().imports)
    for params in getattr(settings, "TASKS", {}).values():
        if source := getattr(import_string(params["BACKEND"]), "task_source", None):
            return source()  # type: ignore[no-any-return]
    return None


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"
