"""Running a statement on Django's connection."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, OperationalError, connections, router
from django.db.transaction import atomic, on_commit
from django.utils.functional import SimpleLazyObject

from django_plaxqueue.schema import needs_schema
from django_plaxqueue.store.db import session

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from django_plaxqueue import models as models
else:
    # The client is imported before the app registry is ready, and models cannot be.
    models = SimpleLazyObject(lambda: import_module("django_plaxqueue.models"))


def write_alias(using: str | None = None) -> str:
    """The alias to use, for reads too: a replica would lag behind the queue."""
    return using or (router.db_for_write(models.Job) if router.routers else DEFAULT_DB_ALIAS)


def connection_for(using: str) -> Any:
    connection = connections[using]
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Queues need PostgreSQL, but database {using!r} is {connection.display_name}. "
            "In tests, django_plaxqueue.testing.capture() records sends without a database."
        )
    return connection


@needs_schema
def execute(
    using: str, sql: str, params: Mapping[str, Any] | None = None, *, replan: bool = True
) -> list[tuple[Any, ...]]:
    """Run one statement and return its rows, with `json` columns as text.

    Cast each parameter, as in %(id)s::bigint, and write a percent sign as %%.
    Pass replan=False where no plan can be a bad one.
    """
    connection, params = connection_for(using), params or {}
    try:
        return session.run(connection, sql, params, replan)
    except OperationalError as error:
        if connection.in_atomic_block or not is_conflict(error) or not connection.get_autocommit():
            raise
    # The database's default isolation is stricter than the statement needs.
    with transaction(using):
        return session.run(connection, sql, params, replan)


def is_conflict(error: BaseException) -> bool:
    """Whether PostgreSQL asks for the transaction to be tried again."""
    return isinstance(error.__cause__, psycopg.errors.SerializationFailure | psycopg.errors.DeadlockDetected)


@contextmanager
def transaction(using: str) -> Iterator[None]:
    """A savepoint in the caller's transaction, or else a transaction at read committed."""
    connection = connection_for(using)
    outermost = connection.get_autocommit()
    with atomic(using):
        # A session with steady plans is our own, and has been set to read committed.
        if outermost and not session.of(connection.connection).steady_plans:
            # It must be the transaction's first statement, and a wrapper may put one of its own before it.
            session.run_unwatched(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield


def after_commit(using: str, function: Callable[[], object]) -> None:
    """Call a function once the caller has committed. If it raises, that is only logged.

    Under manual transaction management Django has no commit hook, and it is never called.
    """
    connection = connections[using]
    if connection.in_atomic_block or connection.get_autocommit():
        on_commit(function, using, robust=True)


def in_transaction(using: str) -> bool:
    """Whether the caller has a transaction open. A TestCase's own does not count."""
    connection = connection_for(using)
    if connection.in_atomic_block:
        return not _opened_by_testcase(connection)[-1]
    return not connection.get_autocommit()


def in_test(using: str) -> bool:
    """Whether a TestCase's transaction is open: nothing will commit, and no other connection can see."""
    return any(_opened_by_testcase(connections[using]))


def _opened_by_testcase(connection: Any) -> list[bool]:
    """One flag for each open atomic block, outermost first. Django has no documented way to tell."""
    return [block._from_testcase for block in connection.atomic_blocks]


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
