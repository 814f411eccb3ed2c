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
        connection, model = schema_editor.connection, to_state.apps.get_model(app_label, self.model_name)
        if not self.allow_migrate_model(connection.alias, model):
            return
        concurrently = not connection.in_atomic_block
        with connection.cursor() as cursor:
            present = connection.introspection.get_constraints(cursor, model._meta.db_table)
        if self.index.name in present and not schema_editor.collect_sql:
            # An interrupted build leaves an invalid index behind.
            schema_editor.remove_index(model, self.index, concurrently=concurrently)
        schema_editor.add_index(model, self.index, concurrently=concurrently)
