"""The PLAXQUEUE setting, parsed once."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import durations, limits, scalars


@dataclass(frozen=True, slots=True)
class Settings:
    max_body_bytes: int = 65_536
    max_receive: int = 10
    notify: bool = True
    prepare: bool = True
    cancel_grace: float = 10.0
    retention: Mapping[str, float] = field(default_factory=dict)
    queues: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    middleware: tuple[Any, ...] = ()
    imports: tuple[str, ...] = ()
    redact: Callable[[Any], Any] | None = None


def _mapping(value: object, keys: Collection[str] | None = None) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"it must be a dict, not {scalars.show(value)}.")
    for key in value:
        if keys is not None and key not in keys:
            raise InvalidArgument(f"{key!r} is not one of {', '.join(keys)}.")
    return value


def _callable(path: object) -> Callable[..., Any]:
    dotted = isinstance(path, str) and all(part.isidentifier() for part in path.split("."))
    found = import_string(str(path)) if dotted else None
    if not callable(found):
        raise InvalidArgument(f"{scalars.show(path)} is not the dotted path of a function or a class.")
    return found  # type: ignore[no-any-return]


def _instance(path: str) -> object:
    make = _callable(path)
    try:
        return make()
    except TypeError as error:
        raise InvalidArgument(f"{path} must be a class that takes no arguments ({error}).") from error


def _retention(age: object, kind: str) -> float:
    if age == 0:  # Someone may mean "for ever" by it, but it would delete everything.
        raise InvalidArgument(f"{kind}: write None to keep them for ever, or '0s' to keep none.")
    return durations.seconds(age, kind)


def _queue(value: object) -> dict[str, Any]:
    options = limits.parse(_mapping(value, (*limits.NAMES, "tenants")))
    if "tenants" in options:
        options["tenants"] = limits.parse(_mapping(options["tenants"], limits.NAMES))
    return options


PARSERS: dict[str, Callable[[Any], Any]] = {
    "MAX_BODY_BYTES": lambda value: scalars.whole(value, "it", 1, 64 * 1024 * 1024),
    "MAX_RECEIVE": lambda value: scalars.whole(value, "it", 1, scalars.MAX_BATCH),
    "NOTIFY": lambda value: scalars.flag(value, "it"),
    "PREPARE": lambda value: scalars.flag(value, "it"),
    "CANCEL_GRACE": lambda value: durations.seconds(value, "it"),
    "RETENTION": lambda value: {
        kind: _retention(age, kind)
        for kind, age in _mapping(value, ("done", "dead", "archive", "audit")).items()
        if age is not None
    },
    "QUEUES": lambda value: {
        scalars.name(queue, "queue"): _queue(options) for queue, options in _mapping(value).items()
    },
    "MIDDLEWARE": lambda value: tuple(_instance(path) for path in scalars.dotted_names(value, "it")),
    "IMPORTS": lambda value: scalars.dotted_names(value, "it"),
    "REDACT": lambda value: None if value is None else _callable(value),
}


def given() -> Mapping[str, Any]:
    value = getattr(django_settings, "PLAXQUEUE", {})
    if not isinstance(value, Mapping):
        raise ImproperlyConfigured("PLAXQUEUE must be a dict.")
    return value


def parse(key: str, value: object) -> Any:
    try:
        return PARSERS[key](value)
    except (InvalidArgument, ImportError) as error:
        raise ImproperlyConfigured(f"PLAXQUEUE[{key!r}]: {error}") from error


@cache
def settings() -> Settings:
    return Settings(**{key.lower(): parse(key, value) for key, value in given().items() if key in PARSERS})


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    settings.cache_clear()
