"""Asking whether `migrate` has finished, since a missing index makes few statements fail."""

import pkgutil

from django_plaxqueue import migrations, schema
from django_plaxqueue.store.db.database import execute

LATEST = max(each.name for each in pkgutil.iter_modules(migrations.__path__) if each.name[0].isdigit())
MAY_ASK = "SELECT has_table_privilege(to_regclass('django_migrations'), 'SELECT')"
APPLIED = "SELECT max(name) FROM django_migrations WHERE app = 'django_plaxqueue'"


def require(using: str) -> None:
    """A role that may not read Django's record passes, as do tables that were made without migrations."""
    if execute(using, MAY_ASK)[0][0]:
        [(applied,)] = execute(using, APPLIED)
        if applied and applied < LATEST:
            raise schema.not_migrated(f"{LATEST} has not been applied")
