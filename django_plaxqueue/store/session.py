"""Sending a statement through Django's cursor, prepared on the server where that is safe."""

import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import psycopg

from django_plaxqueue import conf

#: A connection that lives for one request is not worth preparing statements on.
PREPARE_AFTER = 8
#: A plan made while the table was small is ruinous once it has grown, so plans are renewed.
PLAN_SECONDS = 2
_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


@lru_cache(maxsize=256)
def _numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """The SQL with $1 for %(name)s, and the names. The driver would redo this for each long statement."""
    names: dict[str, int] = {}
    text = _PLACEHOLDER.sub(lambda m: f"${names.setdefault(m[1], len(names) + 1)}" if m[1] else "%", sql)
    return text.encode(), tuple(names)


class Cursor(psycopg.RawCursor[tuple[Any, ...]]):
    """Unlike Django's own it binds on the server, reads results in binary, and can prepare."""

    #: Part of the statement's text, so that a new one makes the driver prepare afresh.
    generation = b""

    def execute(self, query: Any, params: Any = None, **kwargs: Any) -> Self:
        if params is None:
            return super().execute(query.encode() + self.generation, binary=True)
        text, names = _numbered(query)
        return super().execute(text + self.generation, [params[name] for name in names], binary=True)


class Session:
    """What we know of one driver connection."""

    statements = 0
    #: Its settings force index scans, so a plan never goes stale.
    steady = False
    #: The cursor of the last send, or the like: setting one up would be a tenth of the next.
    spare: Cursor | None = None


def of(raw: Any) -> Session:
    return raw.__dict__.get("plaxqueue") or raw.__dict__.setdefault("plaxqueue", Session())  # type: ignore[no-any-return]


def run(connection: Any, sql: str, params: Mapping[str, Any] | None, replan: bool) -> list[tuple[Any, ...]]:
    # Going through Django's wrapper keeps its query log, its hooks and its exception classes.
    if connection.in_atomic_block and connection.connection and of(connection.connection).spare:
        wrapper = connection._prepare_cursor(None)  # cursor(), less making one that would go unused.
    else:
        wrapper = connection.cursor()
    session = of(connection.connection)
    cursor, session.spare = session.spare or Cursor(connection.connection), None
    cursor.generation = (
        b" -- %d" % (time.monotonic() / PLAN_SECONDS) if replan and not session.steady else b""
    )
    wrapper.cursor = cursor
    wrapper.execute(sql, params)
    result = cursor.pgresult
    rows = cursor.fetchall() if result and result.ntuples else []
    if not replan:
        session.spare = cursor
    session.statements += 1
    if session.statements == PREPARE_AFTER:
        start_preparing(connection)
    return rows


def start_preparing(connection: Any) -> bool:
    """Prepare this package's statements from now on, if that is safe. Return whether it is."""
    raw, options = connection.connection, connection.settings_dict["OPTIONS"]
    # With these options the site has made the choice, and it would apply to the site's queries too.
    if not conf.settings().prepare or "prepare_threshold" in options or options.get("server_side_binding"):
        return False
    # A pooler, which may hand the next statement to another session, makes up the id that it reports.
    with connection.wrap_database_errors:
        direct = bool(raw.execute("SELECT pg_backend_pid()").fetchone()[0] == raw.info.backend_pid)
    if direct:
        raw.prepare_threshold, raw.prepared_max = 2, 30
    return direct
