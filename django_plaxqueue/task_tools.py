"""task_options() and enqueue_many(). They work under any backend, and import no Tasks framework."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import durations, messages, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.worker import handlers

F = TypeVar("F")
#: The positional and the keyword arguments of one call.
Arguments: TypeAlias = tuple[Sequence[Any], Mapping[str, Any]]

MAX_RETRIES = 100_000
HANDLER_OPTIONS = ("lease", "timeout", "backoff", "atomic")
#: The options of a send that a task takes as they are.
TIME_OPTIONS = ("delay", "max_delay", "expires")

#: For each alias of a task, the task's own name.
current_names: dict[str, str] = {}


class Options(TypedDict, total=False):
    """The arguments of task_options(). One that is left out comes from the backend's OPTIONS."""

    retries: int
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    backoff: Callable[[int], Duration] | None
    lease: Duration | None
    timeout: Duration | None
    atomic: bool
    idempotency_key: Callable[..., object] | None
    dedupe_key: Callable[..., object] | None
    debounce_key: Callable[..., object] | None
    concurrency_key: Callable[..., object] | None
    tenant: Callable[..., object] | None
    delay: Duration | None
    max_delay: Duration | None
    expires: Duration | None
    #: A function under @task.
    on_dead: Any
    aliases: Sequence[str]


@dataclass(frozen=True, slots=True)
class TaskOptions:
    """Options after checking."""

    retries: int
    retry_on: tuple[type[BaseException], ...]
    #: Further fields of the worker's Handler.
    handler: dict[str, Any]
    #: For each of a Message's keys, the function that makes it.
    keys: dict[str, Callable[..., object]]
    #: Those of TIME_OPTIONS that are set.
    times: dict[str, Duration]
    on_dead: Any


def parse_options(given: Mapping[str, Any]) -> TaskOptions:
    keys = {name: given[name] for name in messages.KEY_OPTIONS if given.get(name) is not None}
    for name, function in keys.items():
        if not callable(function):
            raise InvalidArgument(
                f"{name} is a function of the task's arguments, not {scalars.show(function)}."
            )
    messages.refuse_alternatives(keys)
    times = {name: given[name] for name in TIME_OPTIONS if given.get(name) is not None}
    for name, value in times.items():
        durations.seconds(value, name, positive=name == "expires")
    if (on_dead := given.get("on_dead")) is not None and not hasattr(on_dead, "get_backend"):
        raise InvalidArgument(f"A task's on_dead is a function under @task, not {scalars.show(on_dead)}.")
    return TaskOptions(
        scalars.whole(given.get("retries", 0), "retries", 0, MAX_RETRIES),
        scalars.exception_classes(given.get("retry_on", BaseException), "retry_on"),
        handlers.options(**{name: given[name] for name in HANDLER_OPTIONS if name in given}),
        keys,
        times,
        on_dead,
    )


def declared_options(task: Any) -> Mapping[str, Any]:
    """What task_options() was given for this task."""
    return getattr(task.func, "plaxqueue_options", {})


def task_options(**options: Unpack[Options]) -> Callable[[F], F]:
    """Options that @task has no place for. A key is a function of the task's arguments."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"task_options() got an unexpected keyword argument {name!r}")
    parse_options(options)
    if options.get("max_delay") is not None and options.get("debounce_key") is None:
        raise InvalidArgument(messages.MAX_DELAY_ALONE)
    aliases = scalars.dotted_names(options.get("aliases", ()), "aliases")

    def decorate(target: F) -> F:
        function: Any = getattr(target, "func", target)  # So it works above @task as well as below it.
        if options.get("atomic") and iscoroutinefunction(function):
            raise InvalidArgument("atomic=True is for sync tasks: Django has no async transactions.")
        name = f"{function.__module__}.{function.__qualname__}"
        for alias in aliases:
            if current_names.setdefault(alias, name) != name:
                raise InvalidArgument(f"aliases: {alias} is an alias of {current_names[alias]} already.")
        function.plaxqueue_options = options
        return target

    return decorate


def enqueue_many(task: Any, calls: Iterable[Mapping[str, Any] | Sequence[Any]]) -> list[Any]:
    """Enqueue a task once for each dict of keyword arguments, or each list of positional ones.

    It is all or nothing, and returns a TaskResult for each call, in order.
    Another backend gets one enqueue() after the other.
    """
    if not hasattr(task, "get_backend") or not isinstance(calls, Iterable):
        raise InvalidArgument("enqueue_many() takes a function under @task, and an iterable of calls.")
    parsed: list[Arguments] = []
    for call in calls:
        if isinstance(call, dict | Mapping) and all(isinstance(name, str) for name in call):
            parsed.append(((), call))
        elif isinstance(call, list | tuple):
            parsed.append((call, {}))
        else:
            raise InvalidArgument(
                f"Entry {len(parsed)} of the batch must be a dict of keyword arguments "
                f"or a list of positional ones, not {scalars.show(call)}."
            )
    backend = task.get_backend()
    if hasattr(backend, "enqueue_calls"):
        return backend.enqueue_calls(task, parsed)  # type: ignore[no-any-return]
    return [task.enqueue(*args, **kwargs) for args, kwargs in parsed]


aenqueue_many = twin(enqueue_many)
