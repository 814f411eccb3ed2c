"""Looking after the connections that handlers use, so that one job cannot spoil the next."""

from contextlib import suppress
from time import monotonic
from typing import Any

from django.db import Error, connections
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

from django_plaxqueue.store.db.connections import looks_broken
from django_plaxqueue.worker.link import Link, cut

#: A connection that has been idle this long may have been dropped by a firewall, without a word.
MAX_IDLE = 120.0

_OPEN = (TransactionStatus.INTRANS, TransactionStatus.INERROR)


class Hygiene:
    """For the connections of the thread that makes it. They stay open between jobs."""

    def __init__(self) -> None:
        # Looking a connection up takes longer than a quick job, so do it once.
        self.connections: list[Any] = list(connections.all())
        self.depths = [len(connection.atomic_blocks) for connection in self.connections]
        self.used_at = monotonic()

    def spoiled(self, now: float) -> list[Any]:
        """The connections to drop before the next job. Any thread may ask."""
        if now - self.used_at < 0.001 and Link.failed_at < self.used_at:
            return []
        suspect = Link.failed_at > self.used_at or now - self.used_at > MAX_IDLE
        return [
            each
            for each in self.connections
            if each.connection is not None and (suspect or looks_broken(each) or _expired(each, now))
        ]

    def before(self, now: float) -> None:
        for connection in self.spoiled(now):
            with suppress(Error):
                connection.close()
        self.used_at = now

    def after(self) -> None:
        """Raise if the job left a transaction open: its writes are gone, so it is not done."""
        left_open = False
        for connection, depth in zip(self.connections, self.depths, strict=False):
            if connection.connection is not None:
                left_open |= _roll_back(connection, depth)
        if left_open:
            raise TransactionManagementError("The job left a transaction open. It has been rolled back.")

    def after_in_worker(self) -> None:
        for connection in self.connections:
            if connection.connection is not None:
                break
        else:
            return
        try:
            self.after()
        finally:
            for connection in self.connections:
                connection.queries_log.clear()
                failed, connection.errors_occurred = connection.errors_occurred, False
                if connection.connection is not None and (
                    getattr(connection, "pool", None) or (failed and not connection.is_usable())
                ):
                    connection.close()

    def in_transaction(self) -> bool:
        """Whether after() may find anything. Any thread may ask."""
        for connection in self.connections:
            if connection.connection is not None and (
                not connection.autocommit or _status(connection) in _OPEN
            ):
                return True
        return False

    def cut(self, using: str) -> None:
        """The worker has found its link silent. A query on these, now or later, would wait for ever."""
        for connection in self.connections:
            if connection.alias == using:
                cut(connection)


def _expired(connection: Any, now: float) -> bool:
    # CONN_MAX_AGE=0 means one connection for each request, not one for each job.
    return bool(connection.settings_dict["CONN_MAX_AGE"] and now > connection.close_at)


def _status(connection: Any) -> int:
    pgconn = getattr(connection.connection, "pgconn", None)
    return TransactionStatus.IDLE if pgconn is None else int(pgconn.transaction_status)


def _roll_back(connection: Any, depth: int) -> bool:
    """Undo what is open beyond `depth` atomic blocks, and return whether there was anything."""
    found = len(connection.atomic_blocks) > depth
    while len(connection.atomic_blocks) > depth:
        with suppress(Error):
            connection.atomic_blocks[-1].__exit__(Exception, None, None)
    if not depth and connection.connection is not None:
        busy = _status(connection) in _OPEN
        if busy or connection.autocommit != connection.settings_dict["AUTOCOMMIT"]:
            connection.close()
        found |= busy
    return found
