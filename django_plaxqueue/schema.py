"""Recognising a database that `migrate` has not brought up to this code. Statements and querysets use it."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from django.db import ProgrammingError
from psycopg.errors import InvalidColumnReference, UndefinedColumn, UndefinedTable

from django_plaxqueue.errors import NotMigrated

P = ParamSpec("P")
T = TypeVar("T")

#: The last is how ON CONFLICT fails while its unique index is missing.
MISSING = (UndefinedTable, UndefinedColumn, InvalidColumnReference)


def not_migrated(cause: str) -> NotMigrated:
    return NotMigrated(f"Run `manage.py migrate`: the queues' tables are missing or out of date ({cause}).")


def needs_schema(query: Callable[P, T]) -> Callable[P, T]:
    """Have a function that queries our tables raise NotMigrated when a part of them is missing."""

    @wraps(query)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return query(*args, **kwargs)
        except ProgrammingError as error:
            cause = error.__cause__
            # An error that has a context comes from inside a function, such as a trigger of the site's.
            if isinstance(cause, MISSING) and not cause.diag.context:
                raise not_migrated(str(cause.diag.message_primary)) from cause
            raise

    return run
