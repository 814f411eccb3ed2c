"""Looking after the connections that handlers use, so that one job cannot spoil the next."""

import select
import threading
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db import Error, connections
from django.db.transaction import TransactionManagementError, atomic
from psycopg.pq import TransactionStatus

from django_plaxqueue.store.db.connections import looks_broken
from django_plaxqueue.store.db.database import in_transaction
from django_plaxqueue.worker.connection import WorkerConnection, cut, transaction_status

#: A connection that has been idle this long may have been dropped by a firewall, without a word.
MAX_IDLE = 120.0

_IN_TRANSACTION = (TransactionStatus.INTRANS, TransactionStatus.INERROR)

#: The connections of threads that the site's code started, or that asgiref did for it. Used as a set.
_unmanaged: WeakKeyDictionary[Any, None] = WeakKeyDictionary()
_closing = threading.Lock()


class HandlerConnections:
    """Those of the thread that makes it. They stay open between jobs."""

    def __init__(self) -> None:
        # Looking a connection up takes longer than a quick job, so do it once.
        # A transaction that is open already belongs to the caller of drain().
        self._connections: list[Any] = [each for each in connections.all() if not _in_own_block(each)]
        self._checked_at = monotonic()
        #: Held by another thread while it cancels the statements.
        self.cancelling = threading.Lock()

    def prepare(self, now: float) -> None:
        """Before a job: close whatever is broken, so that Django connects afresh."""
        distrusted = WorkerConnection.failed_at > self._checked_at or now - self._checked_at > MAX_IDLE
        self._checked_at = now
        for each in self._connections:
            if each.connection is not None and (distrusted or looks_broken(each) or _too_old(each, now)):
                with suppress(Error):
                    each.close()
        close_dropped()

    def refuse_open_transaction(self) -> None:
        """Raise if the job left a transaction open: its writes are gone, so it is not done."""
        left_open = False
        for connection in self._connections:
            if connection.connection is not None or connection.in_atomic_block:
                left_open |= _roll_back(connection)
        if left_open:
            raise TransactionManagementError("The job left a transaction open. It has been rolled back.")

    def finish(self) -> None:
        """After a worker's job: do as Django does after a request, and refuse an open transaction."""
        for connection in self._connections:
            if connection.connection is not None or connection.in_atomic_block:
                break
        else:
            return
        try:
            self.refuse_open_transaction()
        finally:
            for connection in self._connections:
                connection.queries_log.clear()
                failed, connection.errors_occurred = connection.errors_occurred, False
                if connection.connection is not None and (
                    getattr(connection, "pool", None) or (failed and not connection.is_usable())
                ):
                    connection.close()

    def cancel_statements(self) -> list[Any]:
        """Have the server stop what these connections are running. Return the driver's, that were busy."""
        busy = [c.connection for c in self._connections if transaction_status(c) == TransactionStatus.ACTIVE]
        for raw in busy:
            with suppress(psycopg.Error):
                raw.cancel_safe(timeout=2)
        return busy

    def cut(self, using: str | None = None) -> None:
        """From any thread: make every query fail, now or later. The server then ends the sessions."""
        for connection in self._connections:
            if using in (None, connection.alias):
                cut(connection)


def track(connection: Any, **kwargs: Any) -> None:
    """A receiver of connection_created."""
    if connection.vendor == "postgresql" and not threading.current_thread().name.startswith("plaxqueue-"):
        _unmanaged[connection] = None


def cut_unmanaged(using: str) -> None:
    for connection in _listed():
        if connection.alias == using:
            cut(connection)


def _listed() -> list[Any]:
    """A copy that is safe to take while other threads add connections, as one of a WeakSet is not."""
    return [connection for reference in _unmanaged.keyrefs() if (connection := reference())]


def close_dropped() -> None:
    """Close the unmanaged connections that no query could succeed on. Their threads may be using others."""
    with _closing:
        for connection in _listed():
            if not connection.in_atomic_block and _is_dropped(connection.connection):
                connection.inc_thread_sharing()
                with suppress(Error):
                    connection.close()
                connection.dec_thread_sharing()


def _is_dropped(raw: Any) -> bool:
    if raw is None or raw.closed:
        return raw is not None
    with suppress(psycopg.Error):
        poller = select.poll()
        poller.register(raw.fileno(), getattr(select, "POLLRDHUP", select.POLLHUP))
        return bool(poller.poll(0)) and raw.pgconn.transaction_status == TransactionStatus.IDLE
    return False


def _too_old(connection: Any, now: float) -> bool:
    # CONN_MAX_AGE=0 means one connection for each request, not one for each job.
    return bool(connection.settings_dict["CONN_MAX_AGE"] and now > connection.close_at)


def _in_own_block(connection: Any) -> bool:
    """Whether an atomic block is open. A TestCase's does not count, where it can be told apart."""
    return bool(connection.in_atomic_block) and (
        connection.vendor != "postgresql" or in_transaction(connection.alias)
    )


def _roll_back(connection: Any) -> bool:
    """Undo what a job left open, and return whether there was anything."""
    found = _in_own_block(connection)
    while _in_own_block(connection):
        with suppress(Error):
            atomic(connection.alias).__exit__(Exception, Exception(), None)
    if connection.connection is not None and not connection.in_atomic_block:
        busy = transaction_status(connection) in _IN_TRANSACTION
        if busy or connection.get_autocommit() != connection.settings_dict["AUTOCOMMIT"]:
            connection.close()
        found |= busy
    return found
