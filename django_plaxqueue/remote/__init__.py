"""Queues for programs that have no database credentials. Every part is an optional extra."""

from importlib.util import find_spec

from django.core.exceptions import ImproperlyConfigured


def require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        raise ImproperlyConfigured(f'This needs the {extra} extra: pip install "django-plaxqueue[{extra}]"')
