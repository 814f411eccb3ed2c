"""Sending a statement through Django's cursor, prepared on the server where that is safe."""

import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import psycopg
from psycopg.types.string import TextBinaryLoader

from django_plaxqueue import conf

#: A connection that lives for one request is not worth preparing statements on.
PREPARE_AFTER = 8
#: A plan made while the table was small is ruinous once it has grown, so plans are renewed.
PLAN_SECONDS = 2
#: How many statements of one connection keep their cursor and their plan.
KEPT = 30
_PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


@lru_cache(maxsize=256)
def _numbered(sql: str, generation: int) -> tuple[bytes, tuple[str, ...]]:
    """The SQL with $1 for %(name)s, and the names. The driver would redo this for each long statement."""
    names: dict[str, int] = {}
    text = _PLACEHOLDER.sub(lambda m: f"${names.setdefault(m[1], len(names) + 1)}" if m[1] else "%", sql)
    return f"{text} -- {generation}".encode(), tuple(names)


class Cursor(psycopg.RawCursor[tuple[Any, ...]]):
    """Unlike Django's own it binds on the server, reads in binary, leaves `json` as text and can prepare."""

    #: Part of the statement's text, so that a new one makes the driver prepare afresh.
    generation = 0

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        # A cast to text would have the server unpack a large body early, and copy it at each step.
        self.adapters.register_loader("json", TextBinaryLoader)

    def execute(self, query: Any, params: Any = None, **kwargs: Any) -> Self:
        if params is None:
            return super().execute(f"{query} -- {self.generation}".encode(), binary=True)
        text, names = _numbered(query, self.generation)
        return super().execute(text, [params[name] for name in names], binary=True)

    def rows(self) -> list[tuple[Any, ...]]:
        """Fetch the result, and let go of it and of the parameters: either may be large."""
        result = self.pgresult
        rows = self.fetchall() if result and result.ntuples else []
        self._reset()
        if result:
            result.clear()
        return rows


class Session:
    """What we know of one driver connection."""

    statements = 0
    #: Its settings force index scans, so a plan never goes stale.
    steady = False
    #: Until then, its transactions are taken to be at read committed.
    read_committed_until = 0.0

    def __init__(self) -> None:
        #: By statement and encoding, the latest last. Setting one up is a tenth of a small statement.
        self.cursors: dict[tuple[str, bytes], Cursor] = {}


def of(raw: Any) -> Session:
    return raw.__dict__.get("plaxqueue") or raw.__dict__.setdefault("plaxqueue", Session())  # type: ignore[no-any-return]


def run(connection: Any, sql: str, params: Mapping[str, Any] | None, replan: bool) -> list[tuple[Any, ...]]:
    # Going through Django's wrapper keeps its query log, its hooks and its exception classes.
    session = connection.connection and of(connection.connection)
    if session and session.cursors and (session.steady or connection.in_atomic_block):
        wrapper = connection._prepare_cursor(None)  # cursor(), less making one that would go unused.
    else:
        wrapper = connection.cursor()
        session = of(connection.connection)
    key = sql, connection.connection.pgconn.parameter_status(b"client_encoding")
    cursor = session.cursors.pop(key, None) or Cursor(connection.connection)
    cursor.generation = int(time.monotonic() / PLAN_SECONDS) if replan and not session.steady else 0
    wrapper.cursor = cursor
    wrapper.execute(sql, params)
    rows = cursor.rows()
    session.cursors[key] = cursor
    if len(session.cursors) > KEPT:
        del session.cursors[next(iter(session.cursors))]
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
        raw.prepare_threshold, raw.prepared_max = 2, KEPT
    return direct
