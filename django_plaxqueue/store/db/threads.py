"""A few threads, each with a connection, that all async callers of a process share."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from django_plaxqueue.store.db.connections import LINGER, drop, only_reads, open_connections, recovering

R = TypeVar("R")

SHARED_THREADS = 4


class SharedThreads:
    """No request ever ends on these threads, so this does for their connections what Django would."""

    def __init__(self) -> None:
        executor = ThreadPoolExecutor(SHARED_THREADS, thread_name_prefix="plaxqueue-shared")
        self.run = sync_to_async(self._run, thread_sensitive=False, executor=executor)
        self.lock, self.used_at, self.closer_running = threading.Lock(), 0.0, False
        #: The driver's connections of each thread that is between calls.
        self.idle: dict[int, list[Any]] = {}

    def _run(self, function: Callable[[], Any]) -> Any:
        with self.lock:
            self.idle.pop(threading.get_ident(), None)
        try:
            with recovering():
                return function()
        finally:
            self._keep_or_close_connections()

    def _keep_or_close_connections(self) -> None:
        kept = []
        for connection in open_connections():
            if connection.vendor != "postgresql":
                connection.close()
            elif connection.connection.closed or only_reads(connection):
                drop(connection)
            elif connection.settings_dict["OPTIONS"].get("pool"):
                connection.close()
            else:
                kept.append(connection.connection)
        with self.lock:
            self.idle[threading.get_ident()], self.used_at = kept, time.monotonic()
            if not self.closer_running:
                threading.Thread(target=self._close_when_unused, name="plaxqueue-idle", daemon=True).start()
                self.closer_running = True

    def _close_when_unused(self) -> None:
        while True:
            with self.lock:
                if (left := self.used_at + LINGER - time.monotonic()) <= 0:
                    while self.idle:
                        for raw in self.idle.popitem()[1]:
                            raw.close()
                    self.closer_running = False
                    return
            time.sleep(left)


#: By process id: a forked child inherits the object, but not its threads.
_threads: dict[int, SharedThreads] = {}


async def on_shared_thread(function: Callable[[], R]) -> R:
    threads = _threads.get(os.getpid()) or _threads.setdefault(os.getpid(), SharedThreads())
    result: R = await threads.run(function)
    return result
