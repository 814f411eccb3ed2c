"""Optional work that follows the caller's transaction."""

from collections.abc import Callable

from django.db import connections
from django.db.transaction import on_commit


def after_commit(using: str, function: Callable[[], object]) -> None:
    """Call a function once the caller has committed. If it raises, that is only logged.

    Under manual transaction management Django has no commit hook, and it is never called.
    """
    connection = connections[using]
    if connection.in_atomic_block or connection.get_autocommit():
        on_commit(function, using, robust=True)
