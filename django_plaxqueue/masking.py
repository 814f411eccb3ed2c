"""Hiding secrets in bodies, arguments, results and meta from those who may only view them."""

import logging
from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

from django.utils.translation import gettext
from django.views.debug import SafeExceptionReporterFilter

from django_plaxqueue import conf
from django_plaxqueue.task_lookup import find_task
from django_plaxqueue.values import typed

logger = logging.getLogger("django_plaxqueue")

#: The names that Django's error page hides, and what it shows in their place.
SENSITIVE = SafeExceptionReporterFilter.hidden_settings
MASK = SafeExceptionReporterFilter.cleansed_substitute


def redact(value: Any, task: str | None = None) -> Any:
    """What to show of a JSON value. With `task`, the value is the body of a call of that task."""
    if custom := conf.settings().redact:
        return _or_hidden(lambda: custom(value), gettext("(hidden: the REDACT function failed)"))
    hidden = gettext("(hidden: it could not be checked for secrets)")
    return _or_hidden(lambda: _mask(_mask_positional(value, task) if task else value), hidden)


def _or_hidden(show: Callable[[], Any], hidden: str) -> Any:
    try:
        return show()
    except Exception as error:
        # The exception's text is not logged, since it may quote the value.
        logger.error("Redacting a value raised %s", type(error).__name__)
        return hidden


def _mask(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: MASK if SENSITIVE.search(key) else _mask(each) for key, each in value.items()}
    return [_mask(each) for each in value] if isinstance(value, list) else value


def _mask_positional(body: Any, task_name: str) -> Any:
    """Mask each argument by its parameter's name. One whose parameter is not known may be a secret too."""
    if not isinstance(body, dict) or not isinstance(body.get("args"), list) or not body["args"]:
        return body
    names = chain(_positional_names(task_name, len(body["args"])), repeat(None))
    pairs = zip(body["args"], names, strict=False)
    return body | {"args": [arg if name and not SENSITIVE.search(name) else MASK for arg, name in pairs]}


def _positional_names(task_name: str, count: int) -> list[str]:
    if (task := find_task(task_name)) is None:
        return []
    names = []
    for each in typed.signature(task.func).parameters.values():
        if each.kind is each.VAR_POSITIONAL:
            names += [each.name] * (count + 1)
        elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            names.append(each.name)
    return names[1:] if task.takes_context else names
