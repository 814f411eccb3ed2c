"""Connections that live long: making them, and noticing that they are dead."""

import select
from typing import Any

from psycopg.pq import TransactionStatus

from django_plaxqueue.store.db import session
from django_plaxqueue.store.db.database import connection_for

TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}

# Only where the session is ours alone. These make every plan an index scan that stays good
# as the table grows, so it can be prepared once. The last frees the locks of a frozen worker.
SESSION = """
    SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET plan_cache_mode = force_generic_plan; SET lock_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '15s'"""


def dedicated(using: str) -> Any:
    """A new, unopened Django connection to an alias, outside its pool, which jobs may have filled."""
    connection = connection_for(using).copy()
    options = connection.settings_dict["OPTIONS"] = TIMEOUTS | connection.settings_dict["OPTIONS"]
    options.pop("pool", None)
    options.pop("isolation_level", None)
    connection.settings_dict["AUTOCOMMIT"] = True
    return connection


def reconnect(connection: Any) -> None:
    """Open a dedicated connection afresh, to a writable server, set up for a worker's own statements."""
    connection.close()
    connection.settings_dict["OPTIONS"].setdefault("target_session_attrs", "read-write")
    connection.ensure_connection()
    if session.start_preparing(connection):
        raw = connection.connection
        with connection.wrap_database_errors:
            raw.execute(SESSION)
        raw.prepare_threshold, session.of(raw).steady = 0, True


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
