"""Operations that are safe on busy tables, and can be run again after an interruption.

Use them in a migration with `atomic = False`, so that each one commits and releases its lock at once.
"""

import time
from typing import Any

from django.db import OperationalError, migrations
from psycopg.errors import DeadlockDetected, LockNotAvailable

#: Sends and claims queue up behind a statement that waits for a table's lock, so it must not wait long.
LOCK_TIMEOUT = "300ms"
RETRY_SECONDS = 0.7
TRIES = 600

# Autovacuum takes the same lock as a build, but has no user, and gives way to whoever waits.
INDEX_STATE = """
    SELECT (
        SELECT indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = %(table)s::regclass AND relname = %(index)s
    ), EXISTS (
        SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE relation = %(table)s::regclass AND datname = current_database()
            AND mode = 'ShareUpdateExclusiveLock' AND usesysid IS NOT NULL
    )"""


class AddColumn(migrations.AddField):
    """For a field that is nullable or has a constant `db_default`, which PostgreSQL adds with no rewrite."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection, model = schema_editor.connection, to_state.apps.get_model(app_label, self.model_name)
        if schema_editor.collect_sql or not self.allow_migrate_model(connection.alias, model):
            return super().database_forwards(app_label, schema_editor, from_state, to_state)
        table = model._meta.db_table
        with connection.cursor() as cursor:
            columns = connection.introspection.get_table_description(cursor, table)
        if any(column.name == self.name for column in columns):
            return None
        for _ in range(TRIES):
            try:
                with connection.schema_editor() as editor:
                    # This lock blocks no reads or writes. Waiting for it makes an autovacuum give way.
                    editor.execute(f"LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")
                    editor.execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'")
                    super().database_forwards(app_label, editor, from_state, to_state)
                    editor.execute("SET LOCAL lock_timeout TO DEFAULT")  # The caller's transaction may go on.
                return None
            except OperationalError as error:
                if not isinstance(error.__cause__, LockNotAvailable | DeadlockDetected):
                    raise
            time.sleep(RETRY_SECONDS)
        raise OperationalError(
            f"Open transactions kept table {table} in use for ten minutes. End them, and run migrate again."
        )


class AddTable(migrations.CreateModel):
    """Creates the table and its indexes in one transaction, unless the table is there."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection, model = schema_editor.connection, to_state.apps.get_model(app_label, self.name)
        if schema_editor.collect_sql or not self.allow_migrate_model(connection.alias, model):
            super().database_forwards(app_label, schema_editor, from_state, to_state)
        elif model._meta.db_table not in connection.introspection.table_names():
            with connection.schema_editor() as editor:
                super().database_forwards(app_label, editor, from_state, to_state)


class AddIndexConcurrently(migrations.AddIndex):
    """Blocks no writes. Unlike Django's own it is repeatable, and works inside a caller's transaction."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            _build(schema_editor, model, self.index)


class AddUniqueConcurrently(migrations.AddConstraint):
    """For a unique constraint with a condition or expressions, which PostgreSQL keeps as a plain index."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            _build(schema_editor, model, self.constraint)


class RemoveUniqueConcurrently(migrations.RemoveConstraint):
    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if not self.allow_migrate_model(schema_editor.connection.alias, model):
            return
        if schema_editor.collect_sql or _is_valid(schema_editor.connection, model, self.name) is not None:
            _drop(schema_editor, self.name)


def _build(schema_editor: Any, model: Any, index: Any) -> None:
    valid = None if schema_editor.collect_sql else _is_valid(schema_editor.connection, model, index.name)
    if valid:
        return
    if valid is not None:  # An interrupted build leaves an invalid index behind.
        _drop(schema_editor, index.name)
    _change_index(schema_editor, str(index.create_sql(model, schema_editor)))


def _drop(schema_editor: Any, name: str) -> None:
    _change_index(schema_editor, f"DROP INDEX {schema_editor.quote_name(name)}")


def _change_index(schema_editor: Any, sql: str) -> None:
    if not schema_editor.connection.in_atomic_block:
        sql = sql.replace("INDEX", "INDEX CONCURRENTLY", 1)
    schema_editor.execute(sql, params=None)


def _is_valid(connection: Any, model: Any, index: str) -> bool | None:
    """Whether an index is in use, once no other session is changing it. None if there is no such index.

    The server goes on with a build whose `migrate` was killed. That build waits for every older statement
    to end, so a statement that waited for its lock would deadlock with it. Hence the polling.
    """
    table = model._meta.db_table
    with connection.cursor() as cursor:
        while True:
            cursor.execute(INDEX_STATE, {"table": table, "index": index})
            valid, in_change = cursor.fetchone()
            if valid or not in_change or connection.in_atomic_block:
                return valid  # type: ignore[no-any-return]
            time.sleep(RETRY_SECONDS)
