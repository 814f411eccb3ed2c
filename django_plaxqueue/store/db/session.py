"""Sending a statement: through Django's cursor if anything watches that, or else straight to the driver.

The direct way binds on the server and prepares where that is safe, which makes a small statement several
times cheaper. Both ways give the same rows.
"""

import re
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import psycopg
from django.db.backends.utils import CursorWrapper
from psycopg.pq import Format
from psycopg.types.string import TextBinaryLoader, TextLoader

from django_plaxqueue import conf

Rows: TypeAlias = list[tuple[Any, ...]]

#: A connection that lives for one request is not worth preparing statements on.
PREPARE_AFTER = 8
#: A plan made while the table was small is very slow once it has grown, so plans are renewed this often.
PLAN_SECONDS = 2
#: How many statements of one connection keep their cursor. Making one is a tenth of a small statement.
KEPT = 30
#: A cursor holds on to its last parameters and result, so it is kept only after small ones.
SMALL_ROWS, SMALL_LENGTH = 10, 4096

_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")
_DJANGOS_BACKEND = "django.db.backends.postgresql.base"


@dataclass(slots=True)
class Session:
    """What we know of one driver connection."""

    #: We opened it for our own statements, so the site's wrappers have no say in them.
    dedicated: bool = False
    #: No pooler stands between it and the server. False until we have looked.
    direct: bool = False
    #: How often a statement runs before the driver prepares it. None leaves that as the site set it.
    prepare_threshold: int | None = None
    #: Its settings force index scans, so a plan never goes stale.
    steady_plans: bool = False
    statements: int = 0
    #: Until then, its transactions are taken to be at read committed.
    read_committed_until: float = 0.0
    #: By statement and client encoding, the most recently used last.
    cursors: dict[tuple[str, bytes], psycopg.RawCursor[Any]] = field(default_factory=dict)


_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()


def of(raw: Any) -> Session:
    return _sessions.get(raw) or _sessions.setdefault(raw, Session())


def run(connection: Any, sql: str, params: Mapping[str, Any], replan: bool) -> Rows:
    session = connection.connection and of(connection.connection)
    if session and not connection.needs_rollback and (session.dedicated or _in_plain_atomic(connection)):
        return _run_on_driver(connection, session, sql, params, replan)
    # Asking for a cursor connects and checks health. It is also where django-tenants sets the search path.
    cursor = connection.cursor()
    if connection.execute_wrappers or connection.needs_rollback or type(cursor) is not CursorWrapper:
        with cursor:
            return _run_as_the_orm_does(cursor, sql, params)
    return _run_on_driver(connection, of(connection.connection), sql, params, replan)


def _in_plain_atomic(connection: Any) -> bool:
    """Whether Django's cursor() can be skipped: it would do nothing here, and costs a tenth of a send."""
    return bool(
        connection.in_atomic_block
        and type(connection).__module__ == _DJANGOS_BACKEND
        and not (connection.execute_wrappers or connection.queries_logged)
    )


def _run_as_the_orm_does(cursor: Any, sql: str, params: Mapping[str, Any]) -> Rows:
    """With positional parameters, since that is all that some wrappers can add their own to."""
    cursor.adapters.register_loader("json", TextLoader)
    for name in ("jsonb", "timestamptz"):  # Django loads these in ways of its own.
        loader = psycopg.adapters.get_loader(psycopg.adapters.types[name].oid, Format.TEXT)
        cursor.adapters.register_loader(name, loader)
    text, names = _positional(sql)
    cursor.execute(text, [params[name] for name in names])
    return [] if cursor.description is None else list(cursor.fetchall())


def _run_on_driver(
    connection: Any, session: Session, sql: str, params: Mapping[str, Any], replan: bool
) -> Rows:
    raw = connection.connection
    generation = int(time.monotonic() / PLAN_SECONDS) if replan and not session.steady_plans else 0
    text, names = _numbered(sql, generation)
    values = [params[name] for name in names]
    site_threshold = raw.prepare_threshold
    with connection.wrap_database_errors:
        key = sql, raw.pgconn.parameter_status(b"client_encoding")
        cursor = session.cursors.pop(key, None) or _new_cursor(raw)
        try:
            if session.prepare_threshold is not None:
                raw.prepare_threshold = session.prepare_threshold
            cursor.execute(text, values, binary=True)
        finally:
            raw.prepare_threshold = site_threshold
        rows = cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []
    if len(rows) <= SMALL_ROWS and _small(values):
        session.cursors[key] = cursor
        if len(session.cursors) > KEPT:
            del session.cursors[next(iter(session.cursors))]
    session.statements += 1
    if session.statements == PREPARE_AFTER and not session.dedicated and may_prepare(connection):
        session.prepare_threshold = 2 if is_direct(connection) else None
    return rows


def _new_cursor(raw: Any) -> psycopg.RawCursor[Any]:
    # A strong reference from a kept cursor would keep its connection, and so its session, for ever.
    proxy: Any = weakref.proxy(raw)
    cursor: psycopg.RawCursor[Any] = psycopg.RawCursor(proxy)
    # A cast to text would have the server unpack a large body early, and copy it at each step.
    cursor.adapters.register_loader("json", TextBinaryLoader)
    return cursor


def _small(values: list[Any]) -> bool:
    for value in values:
        if type(value) is list or (type(value) is str and len(value) > SMALL_LENGTH):
            return False
    return True


@lru_cache(maxsize=256)
def _positional(sql: str) -> tuple[str, tuple[str, ...]]:
    """The SQL with %s for each %(name)s, and the names in that order."""
    names = tuple(filter(None, _PLACEHOLDER.findall(sql)))
    return _PLACEHOLDER.sub(lambda match: "%s" if match[1] else "%%", sql), names


@lru_cache(maxsize=256)
def _numbered(sql: str, generation: int) -> tuple[bytes, tuple[str, ...]]:
    """The SQL with $1 for %(name)s, and the names. A new generation makes the driver prepare it afresh."""
    names: dict[str, int] = {}
    text = _PLACEHOLDER.sub(lambda m: f"${names.setdefault(m[1], len(names) + 1)}" if m[1] else "%", sql)
    return f"{text} -- {generation}".encode(), tuple(names)


def may_prepare(connection: Any) -> bool:
    """Whether the site's settings allow prepared statements."""
    return (
        conf.settings().prepare
        and connection.settings_dict["OPTIONS"].get("prepare_threshold", 0) is not None
    )


def is_direct(connection: Any) -> bool:
    """Whether every statement reaches the same session. A pooler makes up the process id that it reports."""
    [(pid,)] = run_unwatched(connection, "SELECT pg_backend_pid()").fetchall()
    return bool(pid == connection.connection.info.backend_pid)


def run_unwatched(connection: Any, sql: str) -> psycopg.Cursor[Any]:
    """Run a statement about the open session itself, which no wrapper needs to see or may add to."""
    with connection.wrap_database_errors:
        return psycopg.Cursor(connection.connection).execute(sql.encode(), prepare=False)
