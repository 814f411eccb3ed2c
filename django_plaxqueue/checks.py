"""System checks."""

import difflib
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_plaxqueue import conf
from django_plaxqueue.store.database import write_alias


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
