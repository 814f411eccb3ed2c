"""Fields and options that the models share."""

import json
from typing import Any, ClassVar, Self, TypeVar

from django.db import connections, models
from django.db.models.functions import Cast

from django_plaxqueue.schema import needs_schema
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE

M = TypeVar("M", bound=models.Model)


class ExactJSONField(models.JSONField):
    """A `json` column. `jsonb` would reorder keys, rewrite numbers and refuse \\u0000."""

    def db_type(self, connection: Any) -> str:
        return "json"

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        return f"{sql}::text", params

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return value if hasattr(value, "as_sql") else json.dumps(value)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return None if value is None and self.null else self.get_db_prep_value(value, connection)

    def get_lookup(self, lookup_name: str) -> Any:
        found = super().get_lookup(lookup_name)
        return found if lookup_name == "isnull" else _on_jsonb(found)

    def get_transform(self, name: str) -> Any:
        return _on_jsonb(super().get_transform(name))


def _on_jsonb(make: Any) -> Any:
    """Django's JSON lookups use operators that only jsonb has."""
    return make and (lambda column, *args: make(Cast(column, models.JSONField()), *args))


class ListField(models.Field):
    """An array column. Django's ArrayField would make sites install django.contrib.postgres."""

    def __init__(self, *args: Any, of: str, **kwargs: Any) -> None:
        self.of = of
        super().__init__(*args, **kwargs)

    def db_type(self, connection: Any) -> str:
        return f"{self.of}[]"

    def deconstruct(self) -> Any:
        name, path, args, kwargs = super().deconstruct()
        return name, path, args, {**kwargs, "of": self.of}

    def value_to_string(self, obj: models.Model) -> str:
        return json.dumps(self.value_from_object(obj))

    def to_python(self, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value


class TableQuerySet(models.QuerySet[M]):
    # Every read that the package makes goes through one of these.
    __iter__ = needs_schema(models.QuerySet.__iter__)  # type: ignore[arg-type]
    __len__ = needs_schema(models.QuerySet.__len__)  # type: ignore[arg-type]
    __bool__ = needs_schema(models.QuerySet.__bool__)
    aggregate = needs_schema(models.QuerySet.aggregate)
    count = needs_schema(models.QuerySet.count)
    exists = needs_schema(models.QuerySet.exists)

    def using(self, alias: str | None) -> Self:
        """Other databases have no table, and so no rows. dumpdata asks every model, on any database."""
        rows = super().using(alias)
        return rows if alias is None or connections[alias].vendor == "postgresql" else rows.none()


class Managed(models.Model):
    """Apart from Table, whose Meta the migrations record. `dumpdata --all` reads by the base manager."""

    objects = TableQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"


class Table(Managed):
    class Meta:
        abstract = True
        # Elsewhere the migration passes and makes no table.
        required_db_vendor = "postgresql"
        default_permissions: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def check(cls, **kwargs: Any) -> list[Any]:
        """Django would object to columns and indexes on databases that will never have them."""
        ours = [alias for alias in kwargs.get("databases") or () if connections[alias].vendor == "postgresql"]
        return super().check(**kwargs | {"databases": ours})


class InQueue(Table):
    """A row of one queue. There is no foreign key: it would slow inserts and lock a shared row."""

    primitive_id = models.UUIDField(default=DEFAULT_PRIMITIVE)
    queue = models.CharField(max_length=80)

    class Meta(Table.Meta):
        abstract = True
