"""A worker thread's own connection. It reconnects, and gives up on a statement that gets no answer."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import psycopg
from django.db import Error, InternalError, connections
from psycopg.pq import TransactionStatus

from django_plaxqueue.store.db.connections import dedicated, is_outage, reconnect
from django_plaxqueue.worker import middleware, reporting

P = ParamSpec("P")
T = TypeVar("T")

#: A statement with no answer by then has its connection cut. It doubles while that keeps happening.
DEADLINE = 10.0
WATCH_EVERY = 0.5


class Unreachable(Exception):
    """The database did not answer. The next call reconnects."""


class WorkerConnection:
    """Make it on the thread that will use it: it becomes that thread's connection for the alias."""

    #: When a connection of this process last failed. Older ones cannot be trusted.
    failed_at = 0.0
    #: When one last got no answer. The others then reconnect, so as not to each wait out a deadline.
    silent_at = 0.0

    def __init__(self, using: str, on_silence: Callable[[], None] = lambda: None) -> None:
        self._connection = connections[using] = dedicated(using)
        self._on_silence, self._deadline = on_silence, DEADLINE
        self._calls = self._failures = 0
        self._connected_at = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="plaxqueue-watchdog", daemon=True).start()

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        self._calls += 1
        try:
            with middleware.untraced():
                if self._connection.connection is None or self._connected_at < WorkerConnection.silent_at:
                    self._connected_at = time.monotonic()
                    reconnect(self._connection)
                result = function(*args, **kwargs)
        except Error as error:
            # The server ends a transaction that has been idle too long with an InternalError.
            if not (is_outage(error) or isinstance(error, InternalError)):
                raise
            self._failed(error)
            raise Unreachable from error
        finally:
            self._connection.queries_log.clear()
        self._deadline, self._failures = DEADLINE, 0
        return result

    def retry(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """As call(), for as long as it takes the database to answer."""
        while True:
            with suppress(Unreachable):
                return self.call(function, *args, **kwargs)

    def close(self) -> None:
        self._closed.set()
        self._connection.close()

    def _failed(self, error: Exception) -> None:
        if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
            WorkerConnection.failed_at = time.monotonic()
            self._connection.close()
        reason = str(error).partition("\n")[0]
        reporting.warn_now_and_then("The database did not answer, so trying again: %s", reason)
        time.sleep(min(0.1 * self._failures, 1))
        self._failures += 1

    def _watch(self) -> None:
        # It counts its own rounds, not the clock, so that a process which was frozen cuts nothing.
        waited, call = 0.0, 0
        while not self._closed.wait(WATCH_EVERY):
            in_flight = transaction_status(self._connection) == TransactionStatus.ACTIVE
            waited, call = waited + WATCH_EVERY if in_flight and call == self._calls else 0, self._calls
            if waited >= self._deadline:
                waited, self._deadline = 0, min(self._deadline * 2, 120)
                WorkerConnection.silent_at = time.monotonic()
                cut(self._connection)
                self._on_silence()


def transaction_status(connection: Any) -> int:
    """Of a Django connection, with no round trip. A closed one, or another vendor's, counts as idle."""
    pgconn = getattr(connection.connection, "pgconn", None)
    return TransactionStatus.IDLE if pgconn is None else int(pgconn.transaction_status)


def cut(connection: Any) -> None:
    """Make whatever waits on a connection fail, from any thread.

    TCP keepalives cannot do this: a stalled proxy still acknowledges them.
    """
    with (
        suppress(OSError, AttributeError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
