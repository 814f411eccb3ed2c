"""Async twins: `asend()` for `send()`, and so on. They run the sync code in a thread."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import async_to_sync, sync_to_async

from django_plaxqueue.store.db.connections import open_connections
from django_plaxqueue.store.db.threads import on_shared_thread

P = ParamSpec("P")
R = TypeVar("R")


def twin(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """The a-prefixed form of a function. Like the ORM's, it joins the caller's transaction."""
    threaded = sync_to_async(function)

    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return await threaded(*args, **kwargs)

    call.__name__ = f"a{function.__name__}"
    return call


async def shared(function: Callable[[], R]) -> R:
    """Call a sync function on one of a few shared threads, so that the caller needs no connection.

    Under ASGI each request has a thread of its own, whose connection would stay open for the length of a
    wait. That thread is used only if it is connected already, since it may be in a transaction.
    """
    done: list[R] = await _if_connected(function)
    return done[0] if done else await on_shared_thread(function)


@sync_to_async
def _if_connected(function: Callable[[], Any]) -> list[Any]:
    return [function()] if open_connections() else []


def awaited(awaitable: Awaitable[R]) -> R:
    """Await something from sync code."""

    async def wait() -> R:
        return await awaitable

    return async_to_sync(wait)()


async def clean_up(function: Callable[[], object]) -> None:
    """Run a function even if this task is cancelled meanwhile. It may then run twice."""
    try:
        await shared(function)
    except asyncio.CancelledError:
        await asyncio.shield(shared(function))
        raise
