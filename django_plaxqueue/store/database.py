"""Running a statement on Django's connection."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connections, router
from django.db.transaction import atomic
from django.utils.functional import SimpleLazyObject

from django_plaxqueue import conf

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from django_plaxqueue import models as models
else:
    # The client is imported before the app registry is ready, and models cannot be.
    models = SimpleLazyObject(lambda: import_module("django_plaxqueue.models"))

#: A connection that lives for one request is not worth preparing statements on.
PREPARE_AFTER = 8
#: A plan made while the table was small is ruinous once it has grown, so plans are renewed.
PLAN_SECONDS = 2


@dataclass(slots=True)
class Session:
    statements: int = 0
    #: The session's settings force index scans, so a plan never goes stale.
    steady: bool = False


sessions: WeakKeyDictionary[psycopg.Connection[Any], Session] = WeakKeyDictionary()


def write_alias(using: str | None = None) -> str:
    """The alias to use, for reads too: a replica would lag behind the queue."""
    return using or router.db_for_write(models.Job)


def connection_for(using: str) -> Any:
    connection = connections[using]
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Queues need PostgreSQL, but database {using!r} is {connection.display_name}. "
            "In tests, django_plaxqueue.testing.capture() records sends without a database."
        )
    return connection


def execute(
    using: str, sql: str, params: Mapping[str, Any] | None = None, *, replan: bool = True
) -> list[tuple[Any, ...]]:
    """Run one statement and return its rows. Pass replan=False where no plan can be a bad one."""
    connection = connection_for(using)
    try:
        return _execute(connection, sql, params, replan)
    except OperationalError as error:
        if connection.in_atomic_block or not is_conflict(error) or not connection.get_autocommit():
            raise
    # The database's default isolation is stricter than the statement needs.
    with transaction(using):
        return _execute(connection, sql, params, replan)


def _execute(
    connection: Any, sql: str, params: Mapping[str, Any] | None, replan: bool
) -> list[tuple[Any, ...]]:
    with connection.cursor() as wrapper:
        raw = connection.connection
        session = sessions.get(raw) or sessions.setdefault(raw, Session())
        if replan and not session.steady:
            sql = f"{sql} -- {int(time.monotonic() / PLAN_SECONDS)}"
        # Django's own cursor binds on the client. This one sends large values as they are,
        # reads results in binary and can be prepared, and Django's wrapper still sees it all.
        wrapper.cursor.close()
        cursor = wrapper.cursor = psycopg.Cursor(raw)
        cursor.format = psycopg.pq.Format.BINARY
        wrapper.execute(sql, params)
        result = cursor.pgresult
        rows = cursor.fetchall() if result and result.ntuples else []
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


def is_conflict(error: BaseException) -> bool:
    """Whether PostgreSQL asks for the transaction to be tried again."""
    return isinstance(error.__cause__, psycopg.errors.SerializationFailure | psycopg.errors.DeadlockDetected)


@contextmanager
def transaction(using: str) -> Iterator[None]:
    """A savepoint in the caller's transaction, or else a transaction at read committed."""
    connection = connection_for(using)
    outermost = connection.get_autocommit()
    with atomic(using):
        if outermost:
            _execute(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", None, False)
        yield


def in_transaction(using: str) -> bool:
    """Whether the caller has a transaction open. A TestCase's own does not count."""
    connection = connection_for(using)
    if connection.atomic_blocks:
        return not connection.atomic_blocks[-1]._from_testcase
    return not connection.get_autocommit()


def in_test(using: str) -> bool:
    """Whether a TestCase's transaction is open: nothing will commit, and no other connection can see."""
    return any(block._from_testcase for block in connections[using].atomic_blocks)  # type: ignore[attr-defined]


def table(model: "type[Any]", using: str) -> "QuerySet[Any]":
    """A model's rows, for reading."""
    connection_for(using)
    return model.objects.using(using)  # type: ignore[no-any-return]


def compiled(queryset: "QuerySet[Any, Any]") -> str:
    """A queryset's SQL with its values written in, to embed in a statement."""
    # select_for_update() compiles only inside a transaction. Nothing is sent.
    with atomic(queryset.db, savepoint=False):
        sql, params = queryset.query.get_compiler(queryset.db).as_sql()
    return str(connection_for(queryset.db).ops.compose_sql(sql, params)).replace("%", "%%")
