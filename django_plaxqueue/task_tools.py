"""task_options() and enqueue_many(). They work under any backend, and import no Tasks framework."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import Any, TypeAlias, TypeVar

from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.worker import handlers

F = TypeVar("F")
Call: TypeAlias = tuple[Sequence[Any], Mapping[str, Any]]

MAX_RETRIES = 100_000


@dataclass(frozen=True, slots=True)
class TaskOptions:
    retries: int = 0
    retry_on: tuple[type[BaseException], ...] = (BaseException,)
    #: Further fields of the worker's Handler.
    handler: dict[str, Any] = field(default_factory=dict)
    #: For each of a Message's keys, the function that makes it.
    keys: dict[str, Callable[..., object]] = field(default_factory=dict)


_DEFAULTS = TaskOptions()


def options_of(task: Any) -> TaskOptions:
    return getattr(task.func, "plaxqueue_options", _DEFAULTS)


def task_options(
    *,
    retries: int = 0,
    retry_on: type[BaseException] | Sequence[type[BaseException]] = BaseException,
    backoff: Callable[[int], Duration] | None = None,
    lease: Duration | None = None,
    timeout: Duration | None = None,
    atomic: bool = False,
    idempotency_key: Callable[..., object] | None = None,
    dedupe_key: Callable[..., object] | None = None,
    concurrency_key: Callable[..., object] | None = None,
) -> Callable[[F], F]:
    """Options that @task has no place for. A key is a function of the task's arguments."""
    given = {"idempotency_key": idempotency_key, "dedupe_key": dedupe_key, "concurrency_key": concurrency_key}
    keys = {name: function for name, function in given.items() if function is not None}
    for name, function in keys.items():
        if not callable(function):
            raise InvalidArgument(
                f"{name} is a function of the task's arguments, not {scalars.show(function)}."
            )
    if idempotency_key and dedupe_key:
        raise InvalidArgument("Pass idempotency_key or dedupe_key, not both.")
    options = TaskOptions(
        scalars.whole(retries, "retries", 0, MAX_RETRIES),
        scalars.exception_classes(retry_on, "retry_on"),
        handlers.options(lease=lease, timeout=timeout, backoff=backoff, atomic=atomic),
        keys,
    )

    def decorate(target: F) -> F:
        function: Any = getattr(target, "func", target)  # Above @task as well as below it.
        if atomic and iscoroutinefunction(function):
            raise InvalidArgument("atomic=True is for sync tasks: Django has no async transactions.")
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
    parsed: list[Call] = []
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
