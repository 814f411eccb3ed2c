"""Connections that live long: making them, and noticing that they are dead."""

import select
from typing import Any

from psycopg.pq import TransactionStatus

from django_plaxqueue.store.database import connection_for

TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}


def dedicated(using: str) -> Any:
    """A new, unopened Django connection to an alias, outside its pool, which jobs may have filled."""
    connection = connection_for(using).copy()
    options = connection.settings_dict["OPTIONS"] = TIMEOUTS | connection.settings_dict["OPTIONS"]
    options.pop("pool", None)
    options.pop("isolation_level", None)
    connection.settings_dict["AUTOCOMMIT"] = True
    return connection


def looks_broken(connection: Any) -> bool:
    """Whether an open connection is past use. It costs no round trip.

    A server only speaks to an idle connection to say goodbye.
    """
    raw = connection.connection
    if raw is None or connection.vendor != "postgresql":
        return False
    if raw.closed:
        return True
    poller = select.poll()
    poller.register(raw.fileno(), select.POLLIN)
    return raw.pgconn.transaction_status == TransactionStatus.IDLE and bool(poller.poll(0))
