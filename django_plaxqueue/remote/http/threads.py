"""Keeping a request under ASGI from holding a connection or a thread of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from asgiref.sync import AsyncToSync, SyncToAsync, sync_to_async
from django.db import connections


@contextmanager
def sharing_connections() -> Iterator[None]:
    """Have shared() use the shared threads even below sync-only middleware, such as WhiteNoise's.

    There it would stay on the request's thread for the sake of a transaction, and these views have none.
    """
    above = getattr(AsyncToSync.executors, "current", None)
    if above is None or not SyncToAsync.thread_sensitive_context.get(None):
        yield
        return
    AsyncToSync.executors.current = None
    try:
        yield
    finally:
        AsyncToSync.executors.current = above


async def release_thread() -> None:
    """End the thread that Django's ASGI handler started for this request, to run signals and middleware.

    asgiref starts another when it next needs one. Sync-only middleware is still running on the
    thread, and an executor that the site supplied is not ours to end, so those are left alone.
    """
    context = SyncToAsync.thread_sensitive_context.get(None)
    if (
        context is None
        or getattr(context, "_executor", None)
        or getattr(AsyncToSync.executors, "current", None)
    ):
        return
    if context in SyncToAsync.context_to_thread_executor:
        # Middleware may have opened one, and Django could no longer close it.
        await sync_to_async(connections.close_all)()
        SyncToAsync.context_to_thread_executor.pop(context).shutdown(wait=False)
