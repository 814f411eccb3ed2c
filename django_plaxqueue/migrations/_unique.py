"""Unique constraints with a condition or expressions, which PostgreSQL keeps as plain indexes.

As those of _operations.py, these operations block no writes, can be run again, and need `atomic = False`.
"""

from typing import Any

from django.db import migrations

IS_VALID = "SELECT FROM pg_index WHERE indexrelid = to_regclass(%s) AND indisvalid"


class AddUniqueConcurrently(migrations.AddConstraint):
    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection, model = schema_editor.connection, to_state.apps.get_model(app_label, self.model_name)
        if not self.allow_migrate_model(connection.alias, model):
            return
        if not schema_editor.collect_sql:
            with connection.cursor() as cursor:
                cursor.execute(IS_VALID, [self.constraint.name])
                if cursor.rowcount:  # Running code may depend on it by now, so it is not built again.
                    return
            _drop(schema_editor, self.constraint.name)  # An interrupted build leaves an invalid index behind.
        create = str(self.constraint.create_sql(model, schema_editor))
        schema_editor.execute(create.replace("INDEX", _index(schema_editor), 1), params=None)


class RemoveUniqueConcurrently(migrations.RemoveConstraint):
    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            _drop(schema_editor, self.name)


def _drop(schema_editor: Any, name: str) -> None:
    schema_editor.execute(f"DROP {_index(schema_editor)} IF EXISTS {schema_editor.quote_name(name)}")


def _index(schema_editor: Any) -> str:
    return "INDEX" if schema_editor.connection.in_atomic_block else "INDEX CONCURRENTLY"
