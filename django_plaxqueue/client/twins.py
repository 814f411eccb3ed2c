"""Async twins. They run the sync code in a thread; only waiting is natively async."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import sync_to_async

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
    """Like a twin, but it opens no connection for the caller.

    Under ASGI each request has a thread of its own, whose connection would stay open for the length of a
    wait. So that thread is used only if it has a connection already, which may hold a transaction.
    """
    done: list[R] = await _if_connected(function)
    return done[0] if done else await on_shared_thread(function)


@sync_to_async
def _if_connected(function: Callable[[], Any]) -> list[Any]:
    return [function()] if open_connections() else []


async def clean_up(function: Callable[[], object]) -> None:
    """Run a function even if this task is cancelled meanwhile. It may then run twice."""
    try:
        await shared(function)
    except asyncio.CancelledError:
        await asyncio.shield(shared(function))
        raise
