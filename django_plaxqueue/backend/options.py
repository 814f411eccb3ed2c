"""A backend's OPTIONS: where its jobs are stored, and defaults for task_options()."""

from collections.abc import Mapping
from functools import cached_property
from inspect import iscoroutinefunction
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from django_plaxqueue.backend.framework import AnyTask, BaseTaskBackend, task_backends
from django_plaxqueue.backend.on_dead import TaskCallback
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.task_tools import (
    HANDLER_OPTIONS,
    TIME_OPTIONS,
    TaskOptions,
    declared_options,
    parse_options,
)
from django_plaxqueue.values import scalars

LOCATION = ("database", "group", "primitive")
#: Keys and aliases are left out: they belong to one task.
DEFAULTS = ("retries", "retry_on", "on_dead", *HANDLER_OPTIONS, *TIME_OPTIONS)


class ConfiguredBackend(BaseTaskBackend):
    """The part of PlaxQueueBackend that reads its OPTIONS. A mistake raises InvalidArgument on first use."""

    @cached_property
    def locator(self) -> Locator:
        given = self._given()
        group, name = (scalars.name(given.get(key, scalars.DEFAULT_NAME), key) for key in LOCATION[1:])
        if (using := given.get("database")) is not None:
            scalars.choice(using, "database", settings.DATABASES)
        return Locator(using, None, group, name)

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        found = {key: value for key, value in self._given().items() if key in DEFAULTS}
        # Settings can seldom import the site's code, so these may be dotted paths.
        for key in found.keys() & {"backoff", "retry_on", "on_dead"}:
            value = found[key]
            is_list = isinstance(value, list | tuple)
            found[key] = [_imported(each, key) for each in value] if is_list else _imported(value, key)
        parse_options(found)
        return found

    def _given(self) -> dict[str, Any]:
        if not isinstance(self.options, Mapping):
            raise InvalidArgument(f"It must be a dict, not {scalars.show(self.options)}.")
        names = LOCATION + DEFAULTS
        return {scalars.choice(str(key).lower(), "A key", names): self.options[key] for key in self.options}


def our_backend(*aliases: object) -> ConfiguredBackend | None:
    """The first of these backends that is this package's, or else the first such in TASKS."""
    for alias in (*aliases, *task_backends):
        if isinstance(alias, str) and alias in task_backends.settings:
            backend = task_backends[alias]
            if isinstance(backend, ConfiguredBackend):
                return backend
    return None


def options_of(task: AnyTask) -> TaskOptions:
    """A declared task's own options, over the defaults of its backend."""
    backend = our_backend(task.backend)
    defaults = dict(backend.defaults if backend else ())
    if iscoroutinefunction(task.func):
        defaults.pop("atomic", None)
    options = parse_options(defaults | dict(declared_options(task)))
    # A default on_dead does not apply to that task itself, which would call itself for ever.
    if options.on_dead is not None and options.on_dead.func is not task.func:
        options.handler["on_dead"] = TaskCallback(options.on_dead, our_backend(options.on_dead.backend))
    return options


def _imported(value: object, what: str) -> object:
    try:
        return import_string(value) if isinstance(value, str) else value
    except (ImportError, ValueError, TypeError) as error:
        raise InvalidArgument(f"{what}: {error}") from error
