"""Ending the database sessions of a process that has died.

PostgreSQL goes on with a statement after its client is gone, and commits it. That write would land
after the job's retry, or after the next job of its concurrency key.
"""

import os
from contextlib import closing, suppress
from secrets import token_hex
from typing import Any
from weakref import WeakSet

from django.db import Error, connections
from django.db.backends.signals import connection_created
from psycopg import sql

from django_plaxqueue.store.db.connections import dedicated, is_outage
from django_plaxqueue.store.db.session import run_unwatched
from django_plaxqueue.worker import middleware

#: Has the server end a session soon after its client has gone, for when a whole worker dies and nobody
#: is left to do so. The test of the process id skips a pooler's sessions, which other clients share.
CHECK_CLIENT = """
    SELECT set_config('client_connection_check_interval', '200ms', false) WHERE pg_backend_pid() = {}"""

#: Idle sessions are spared, since a pooler may hand one to another client at any moment.
TERMINATE = """
    SET LOCAL ROLE NONE;
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE strpos(application_name, {}) > 0 AND state <> 'idle' AND pid <> pg_backend_pid()"""

_checked: WeakSet[Any] = WeakSet()


def new_label(parent: str = "plaxqueue") -> str:
    """A label that contains its parent's, so that ending the parent's sessions ends these too."""
    return f"{parent}-{token_hex(4)}"


def label_sessions(label: str) -> None:
    """Have every connection that this process opens carry the label in its application_name."""
    for connection in connections.all():
        if connection.vendor == "postgresql":
            options = connection.settings_dict["OPTIONS"]
            own = options.get("application_name", os.environ.get("PGAPPNAME", ""))
            options["application_name"] = f"{own[:35]} {label}".strip()  # The limit is 63.
    connection_created.connect(_check_client)


def end_sessions(using: str, label: str) -> None:
    """Return once their statements have ended. It raises only if `using` cannot be reached."""
    servers = {
        tuple(each.settings_dict[key] for key in ("HOST", "PORT", "USER")): each.alias
        for each in (*connections.all(), connections[using])
        if each.vendor == "postgresql"
    }
    for alias in servers.values():
        try:
            with middleware.untraced(), closing(dedicated(alias)) as connection:
                connection.ensure_connection()
                run_unwatched(connection, sql.SQL(TERMINATE).format(label).as_string())
        except Error as error:
            if alias == using and is_outage(error):
                raise


def _check_client(connection: Any, **kwargs: Any) -> None:
    raw = connection.connection
    if connection.vendor == "postgresql" and raw.autocommit and raw not in _checked:
        _checked.add(raw)
        with suppress(Error):  # A server on Windows has no such check.
            run_unwatched(connection, CHECK_CLIENT.format(raw.info.backend_pid))
