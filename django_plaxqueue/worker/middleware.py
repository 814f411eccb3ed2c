"""Calling the site's middleware.

Any may have `on_send` and `around`. Those of contrib/ also have `untraced`, `on_death` and `trace_key`.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeAlias

from django.dispatch import receiver

from django_plaxqueue import conf
from django_plaxqueue.signals import job_dead
from django_plaxqueue.values.records import Record

Around: TypeAlias = Callable[[Any], AbstractContextManager[Any]]


def wrappers() -> list[Around]:
    """The context managers around each run, the outermost first."""
    own: list[Around] = [lambda job: sentry_scope()] if "sentry_sdk" in sys.modules else []
    return own + [each.around for each in conf.settings().middleware if hasattr(each, "around")]


@contextmanager
def sentry_scope() -> Iterator[None]:
    """Sentry keeps the user and the tags in an object that jobs would otherwise share."""
    if isolation_scope := getattr(sys.modules.get("sentry_sdk"), "isolation_scope", None):
        with isolation_scope() as scope:
            scope.clear_breadcrumbs()
            yield
    else:
        yield


@contextmanager
def untraced() -> Iterator[None]:
    """For the worker's own statements, which would flood a tracer."""
    with ExitStack() as stack:
        for each in conf.settings().middleware:
            if hasattr(each, "untraced"):
                stack.enter_context(each.untraced())
        yield


@receiver(job_dead)
def _report_death(job: Record, **kwargs: Any) -> None:
    for each in conf.settings().middleware:
        if hasattr(each, "on_death"):
            each.on_death(job)


def batch_key(meta: str | None) -> object:
    """Jobs share a batch only if this is equal, since middleware sees only the first job's meta."""
    wrapping = [each for each in conf.settings().middleware if hasattr(each, "around")]
    # Tracing middleware reads only its own key, whose value differs from send to send.
    trace_keys = [each.trace_key for each in wrapping if hasattr(each, "trace_key")]
    if len(trace_keys) == len(wrapping):
        return None
    return {key: value for key, value in json.loads(meta or "{}").items() if key not in trace_keys}
