"""A worker thread's own connection. It reconnects, and gives up on a link that has gone silent."""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import psycopg
from django.db import InterfaceError, InternalError, OperationalError, connections

from django_plaxqueue.store.db.connections import dedicated, reconnect

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger("django_plaxqueue")

#: A statement with no answer by then has its connection cut. It doubles while that keeps happening.
DEADLINE = 10.0
#: While the database stays away, the log says so this often.
COMPLAIN_EVERY = 60.0


class Unreachable(Exception):
    """The database did not answer. The next call reconnects."""


class Link:
    """Make it on the thread that will use it: it becomes that thread's connection for the alias."""

    #: When a link of this process last failed. Connections that are older cannot be trusted.
    failed_at = 0.0
    #: When one went silent. The others reconnect then, sooner than each wait out a deadline.
    silent_at = 0.0

    def __init__(self, using: str, on_silence: Callable[[], None] = lambda: None) -> None:
        self.connection = connections[using] = dedicated(using)
        self.connection.execute_wrappers.append(self._statement)
        self.on_silence, self.patience, self.cut_at, self.failures = on_silence, DEADLINE, math.inf, 0
        self.complain_at = self.connected_at = 0.0
        self.closed = threading.Event()
        threading.Thread(target=self._watch, name="plaxqueue-watchdog", daemon=True).start()

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            if self.connection.connection is None or self.connected_at < Link.silent_at:
                self._connect()
            self.cut_at = time.monotonic() + self.patience
            result = function(*args, **kwargs)
        except (OperationalError, InterfaceError, InternalError) as error:
            self._failed(error)
            raise Unreachable from error
        finally:
            self.cut_at = math.inf
            self.connection.queries_log.clear()
        self.patience, self.failures = DEADLINE, 0
        return result

    def insist(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        while True:
            with suppress(Unreachable):
                return self.call(function, *args, **kwargs)

    def close(self) -> None:
        self.closed.set()
        self.connection.close()

    def _connect(self) -> None:
        self.connected_at = time.monotonic()
        self.cut_at = time.monotonic() + self.patience
        reconnect(self.connection)

    def _failed(self, error: Exception) -> None:
        self.cut_at = math.inf
        if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
            Link.failed_at = time.monotonic()
            self.connection.close()
        if not self.failures or time.monotonic() > self.complain_at:
            self.complain_at = time.monotonic() + COMPLAIN_EVERY
            logger.warning("The database did not answer, so trying again: %s", str(error).partition("\n")[0])
        time.sleep(min(0.1 * self.failures, 1))
        self.failures += 1

    def _statement(self, execute: Callable[..., Any], *args: Any) -> Any:
        if self.cut_at != math.inf:
            self.cut_at = time.monotonic() + self.patience
        return execute(*args)

    def _watch(self) -> None:
        while not self.closed.wait(1):
            # Looking twice tells a silent link from a process that was itself stalled.
            if (due := self.cut_at) < time.monotonic() and not self.closed.wait(0.5) and self.cut_at == due:
                self.cut_at, self.patience = math.inf, min(self.patience * 2, 120)
                Link.silent_at = time.monotonic()
                cut(self.connection)
                self.on_silence()


def cut(connection: Any) -> None:
    """Make whatever waits on a connection fail, from any thread.

    TCP keepalives cannot do this: a stalled proxy still acknowledges them.
    """
    with (
        suppress(OSError, AttributeError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)


def vital(function: Callable[P, None]) -> Callable[P, None]:
    """End the process if this function fails: a worker must not stay up with a loop missing."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except BaseException:
            logger.critical("A part of the worker failed, so this process exits.", exc_info=True)
            os._exit(1)

    return run


def start_thread(name: str, function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=vital(function), name=f"plaxqueue-{name}", daemon=True)
    thread.start()
    return thread
