"""Async twins. They run the sync code in a thread; only waiting is natively async."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import AsyncToSync, SyncToAsync, sync_to_async
from django.db import connections

from django_plaxqueue.store.db.connections import looks_broken

P = ParamSpec("P")
R = TypeVar("R")

SHARED_THREADS = 4
_shared = ThreadPoolExecutor(SHARED_THREADS, thread_name_prefix="plaxqueue-shared")


def twin(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """The a-prefixed form of a function. Like the ORM's, it joins the caller's transaction."""
    threaded = sync_to_async(function)

    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return await threaded(*args, **kwargs)

    call.__name__ = f"a{function.__name__}"
    return call


async def shared(function: Callable[[], R]) -> R:
    """Like a twin, but it leaves the caller holding no connection afterwards.

    Under ASGI each request has a thread and a connection of its own, which would stay open for
    the length of a wait. There, this uses a few threads that all requests share. Anywhere else
    the usual thread is shared already, or is the caller's and may hold its transaction.
    """
    if SyncToAsync.thread_sensitive_context.get(None) and not getattr(AsyncToSync.executors, "current", None):
        return await sync_to_async(_on_shared_thread, thread_sensitive=False, executor=_shared)(function)
    return await sync_to_async(function)()


async def clean_up(function: Callable[[], object]) -> None:
    """Run a function even if this task is cancelled meanwhile. It may then run twice."""
    try:
        await shared(function)
    except asyncio.CancelledError:
        await asyncio.shield(shared(function))
        raise


def _on_shared_thread(function: Callable[[], R]) -> R:
    # No request ever ends on these threads, so Django never looks after their connections.
    for connection in connections.all(initialized_only=True):
        if looks_broken(connection):
            connection.close()
    try:
        return function()
    finally:
        for connection in connections.all(initialized_only=True):
            if getattr(connection, "pool", None):
                connection.close()
