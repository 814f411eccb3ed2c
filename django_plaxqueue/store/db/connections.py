"""Connections that outlive a request: opening them, and dropping those that are past use."""

import selectors
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import InterfaceError, OperationalError, connections
from psycopg.errors import ReadOnlySqlTransaction
from psycopg.pq import TransactionStatus

from django_plaxqueue.store.db import session
from django_plaxqueue.store.db.database import connection_for

#: Our own connections stay open this long after their last use: enough for a loop of receives to keep
#: one, and within the five seconds that DROP DATABASE waits at the end of a test run.
LINGER = 2.0

#: libpq options of a dedicated connection, where the site has not set them.
DEFAULT_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "target_session_attrs": "read-write",
}

# Set on our own connections, unless a pooler shares them. With index scans only, a plan stays good as the
# table grows, and can be prepared once. The idle timeout frees the locks of a frozen worker.
SESSION = """
    SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET plan_cache_mode = force_generic_plan; SET lock_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '15s'"""

# The choice that the subprocess module makes: unlike epoll, neither opens a descriptor.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def dedicated(using: str) -> Any:
    """A new, unopened Django connection to an alias, outside its pool, which jobs may have filled."""
    return type(connection_for(using))(_settings(using, DEFAULT_OPTIONS), using)


def _settings(using: str, defaults: dict[str, Any]) -> dict[str, Any]:
    site_settings: dict[str, Any] = connections.settings[using]
    options = defaults | site_settings["OPTIONS"]
    options.pop("pool", None)
    options.pop("isolation_level", None)
    return site_settings | {"OPTIONS": options, "AUTOCOMMIT": True}


def reconnect(connection: Any) -> None:
    """Open a dedicated connection afresh, to a writable server, with the site's credentials of the moment."""
    connection.close()
    connection.settings_dict.update(_settings(connection.alias, connection.settings_dict["OPTIONS"]))
    try:
        # Asking for a cursor lets the site's backend set the session up, as django-tenants does.
        connection.cursor().close()
        state = session.of(connection.connection)
        state.dedicated, state.direct = True, session.is_direct(connection)
        if state.direct and session.may_prepare(connection):
            session.run_unwatched(connection, SESSION)
            state.prepare_threshold, state.steady_plans = 0, True
    except BaseException:
        connection.close()
        raise


def looks_broken(connection: Any) -> bool:
    """Whether an open connection is past use. It costs no round trip.

    A server writes to an idle connection only to say that it is closing it.
    """
    raw = connection.connection
    if raw is None or connection.vendor != "postgresql":
        return False
    if raw.closed:
        return True
    selector = _Selector()
    selector.register(raw.fileno(), selectors.EVENT_READ)
    return raw.pgconn.transaction_status == TransactionStatus.IDLE and bool(selector.select(0))


def is_outage(error: BaseException) -> bool:
    """Whether the database could not serve a call that a new connection may serve later.

    After a failover the old primary may still answer, but only reads.
    """
    return isinstance(error, OperationalError | InterfaceError) or isinstance(
        error.__cause__, ReadOnlySqlTransaction
    )


def only_reads(connection: Any) -> bool:
    """Whether an open connection's server has said that it takes no writes. It costs no round trip."""
    status = connection.connection.pgconn.parameter_status
    return b"on" in (status(b"in_hot_standby"), status(b"default_transaction_read_only"))


def open_connections() -> list[Any]:
    """This thread's Django connections that are open."""
    return [each for each in connections.all(initialized_only=True) if each.connection is not None]


@contextmanager
def recovering() -> Iterator[None]:
    """Drop this thread's connections that are broken before the block, and all of them if it meets an outage.

    Django would keep one that can still read, and looks after none on a thread where no request ends.
    """
    for connection in filter(looks_broken, open_connections()):
        drop(connection)
    try:
        yield
    except Exception as error:
        if is_outage(error):
            for connection in open_connections():
                drop(connection)
        raise


def drop(connection: Any) -> None:
    """Close an open connection for good, unless it is in a transaction."""
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.connection.close()  # Otherwise Django's pool would hand it out again.
        connection.close()
