"""System checks."""

import difflib
import traceback
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_plaxqueue import conf
from django_plaxqueue.client import declarations
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.worker.handlers import discover


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    try:
        given = conf.given()
    except ImproperlyConfigured as error:
        return [Error(str(error), id="plaxqueue.E001")]
    found: list[CheckMessage] = []
    for key, value in given.items():
        if key not in conf.PARSERS:
            names = difflib.get_close_matches(str(key).upper(), conf.PARSERS) or conf.PARSERS
            hint = f"Did you mean {' or '.join(names)}?"
            found.append(Error(f"PLAXQUEUE has no key {key!r}.", hint=hint, id="plaxqueue.E002"))
            continue
        try:
            conf.parse(key, value)
        except ImproperlyConfigured as error:
            found.append(Error(str(error), id="plaxqueue.E003"))
    return found


def check_database(**kwargs: Any) -> list[CheckMessage]:
    connection = connections[write_alias()]
    if connection.vendor == "postgresql":
        return []
    return [
        Warning(
            f"Queues need PostgreSQL, but database {connection.alias!r} is {connection.display_name}.",
            hint="Route django_plaxqueue to a PostgreSQL database. In tests, use testing.capture().",
            id="plaxqueue.W001",
        )
    ]


def check_schedules(**kwargs: Any) -> list[CheckMessage]:
    if check_settings():
        return []  # They are reported already, and schedules depend on them.
    try:
        discover()
    except (ImportError, ImproperlyConfigured) as error:
        hint = traceback.format_exc(limit=-2)
        return [Error(f"The site's handlers and tasks cannot be loaded: {error}", hint, id="plaxqueue.E006")]
    found: list[CheckMessage] = []
    seen: dict[str, object] = {}
    for each in declarations.declared:
        where = f"Schedule {each.name!r} in {each.module}"
        try:
            definition = each.define()
        except declarations.OtherBackend as error:
            found.append(Warning(f"{where}: {error}", id="plaxqueue.W002"))
        except Exception as error:  # A codec or a task's key function can raise anything.
            found.append(Error(f"{where}: {error}", id="plaxqueue.E004"))
        else:
            if seen.setdefault(each.name, definition) != definition:
                found.append(Error(f"{where}: Another schedule has that name.", id="plaxqueue.E005"))
    return found
