"""Writing the progress and heartbeats of running jobs."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic

from django.db import connections

from django_plaxqueue.errors import ReceiptMismatch
from django_plaxqueue.store.db.database import in_test
from django_plaxqueue.worker.attempt import Attempt
from django_plaxqueue.worker.connection import WorkerConnection


class ProgressWriter:
    def __init__(self) -> None:
        #: For each attempt whose latest report was throttled: when to write it, and how.
        self.postponed: dict[Attempt, tuple[float, Callable[[], None]]] = {}
        self._thread = ThreadPoolExecutor(1, "plaxqueue-progress")
        self._connections: dict[str, WorkerConnection] = {}

    def postpone(self, attempt: Attempt, until: float, write: Callable[[], None]) -> None:
        self.postponed[attempt] = until, write

    def flush(self, ended: Collection[Attempt] = ()) -> None:
        """Write the postponed reports that are due, and those of attempts that have ended."""
        for attempt, (until, write) in list(self.postponed.items()):
            if monotonic() >= until or attempt in ended:
                self.postponed.pop(attempt, None)
                if not attempt.settled and (not attempt.pinned or attempt in ended):
                    with suppress(ReceiptMismatch):
                        write()

    def outside_transaction(self, using: str, write: Callable[[], None]) -> None:
        """Write outside any transaction of the handler's, which would hide the write and lock the job."""
        if connections[using].in_atomic_block and not in_test(using):
            self._thread.submit(self._on_own_connection, using, write).result()
        else:
            write()

    def close(self) -> None:
        for connection in self._connections.values():
            self._thread.submit(connection.close)
        self._thread.shutdown()

    def _on_own_connection(self, using: str, write: Callable[[], None]) -> None:
        if using not in self._connections:
            self._connections[using] = WorkerConnection(using)
        self._connections[using].retry(write)
