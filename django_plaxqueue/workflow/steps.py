"""step() and atomic_step(): calling a function once, and keeping its result."""

import inspect
import json
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from time import monotonic
from typing import Any, Generic, ParamSpec, TypeVar, overload

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.db.transaction import atomic

from django_plaxqueue import conf
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.workflows import steps
from django_plaxqueue.values import bodies, scalars, typed
from django_plaxqueue.values.typed import Converter
from django_plaxqueue.values.workflows import ResultNotStored
from django_plaxqueue.workflow.context import current, overlap, step_name

P = ParamSpec("P")
R = TypeVar("R")


def step(name: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `fn`, and commit its result. A later run gets that result with no call."""
    name, result, context = step_name(name), _Result(name, fn), current()
    if context and (stored := context.begin(name, "step")):
        return result.decode(stored.result)
    started = monotonic()
    text = result.encode(fn(*args, **kwargs))
    if context:
        context.save(context.to_save(name, "step", text, monotonic() - started))
    return result.decode(text)


def atomic_step(name: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """As step(), and what `fn` writes to the queue's database commits with its result: exactly once."""
    name, result, context = step_name(name), _Result(name, fn), current()
    if context is None:
        with atomic(write_alias()):
            return result.decode(result.encode(fn(*args, **kwargs)))
    if stored := context.begin(name, "step"):
        return result.decode(stored.result)
    address, attempt, started = context.address, context.attempt, monotonic()
    ctids = leases.to_pin(address.using, [attempt.id])
    try:
        with atomic(address.using):
            if ctids and not steps.pin(address, ctids, attempt.id, attempt.token):
                context.end()
            attempt.set_pinned(bool(ctids))
            text = result.encode(fn(*args, **kwargs))
            if ctids:
                leases.avoid_scans(address.using)
            context.save_here(context.to_save(name, "step", text, monotonic() - started), pinned=bool(ctids))
    finally:
        if attempt.pinned:
            attempt.set_pinned(False)
            # The supervisor could not renew the lease while the row was locked.
            leases.renew_claims(address.using, [], [(attempt.id, attempt.token)])
    return result.decode(text)


@overload
async def astep(name: str, fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
@overload
async def astep(name: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
async def astep(name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As step(). A sync `fn` runs in a thread, as the ORM does."""
    name, result, context = step_name(name), _Result(name, fn), current()
    async with overlap().step():
        if context and (stored := await context.abegin(name, "step")):
            return result.decode(stored.result)
        started = monotonic()
        work = partial(fn, *args, **kwargs)
        value = work() if iscoroutinefunction(fn) else await sync_to_async(work)()
        text = result.encode(await value if inspect.iscoroutine(value) else value)
        if context:
            await context.asave(context.to_save(name, "step", text, monotonic() - started))
        return result.decode(text)


async def aatomic_step(name: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """As atomic_step(). `fn` is a sync function: Django has no async transactions."""
    async with overlap().step():
        return await sync_to_async(partial(atomic_step, name, fn, *args, **kwargs))()


class _Result(Generic[R]):
    """Converts a step's result by its function's return annotation, as a task's is."""

    def __init__(self, name: str, fn: Callable[..., R]) -> None:
        if not callable(fn):
            hint = " To run a task as a child, use workflow.run()." if hasattr(fn, "enqueue") else ""
            raise InvalidArgument(f"Step {name!r} takes a function, not {scalars.show(fn)}.{hint}")
        self._name, self._converter = name, _converter(fn)

    def encode(self, value: object) -> str:
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError(
                f"The function of step {self._name!r} is async, so its work never ran. Use astep(), "
                "or a sync function for an atomic step."
            )
        try:
            plain = self._converter.encode(value) if self._converter and value is not None else value
            return bodies.encode(plain, conf.settings().max_body_bytes, "result")
        except (TypeError, InvalidArgument, BodyTooLarge) as error:
            reason = (isinstance(error, InvalidArgument) and typed.advice(value)) or error
            raise ResultNotStored(f"The result of step {self._name!r} cannot be stored. {reason}") from None

    def decode(self, text: str | None) -> R:
        value = json.loads(text or "null")
        return self._converter.decode(value) if self._converter and value is not None else value  # type: ignore[no-any-return]


def _converter(fn: Any) -> Converter | None:
    while isinstance(fn, partial):
        fn = fn.func
    if hasattr(fn, "__wrapped__"):
        fn = inspect.unwrap(fn)
    if not isinstance(fn, type) and not hasattr(fn, "__code__"):
        fn = type(fn).__call__
    fn = getattr(fn, "__func__", fn)
    # A local function is a new one in every run, and may have other annotations each time.
    return _make_converter(fn) if "<locals>" in getattr(fn, "__qualname__", "") else _cached_converter(fn)


def _make_converter(fn: Any) -> Converter | None:
    what = f"The return value of {getattr(fn, '__name__', 'the function')}()"
    if isinstance(fn, type):
        return typed.converter(fn, fn, what)
    return typed.result_converter(fn, what) if hasattr(fn, "__code__") else None


_cached_converter = lru_cache(1024)(_make_converter)
