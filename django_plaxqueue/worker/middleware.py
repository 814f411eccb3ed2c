"""What wraps each run: the site's middleware, and a Sentry scope of its own."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from django_plaxqueue import conf

Around: TypeAlias = Callable[[Any], AbstractContextManager[Any]]


def wrappers() -> list[Around]:
    """The outermost first."""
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


def batch_key(meta: str | None) -> object:
    """A batch is wrapped in the context of its first job, so the others must have the same key."""
    wrapping = [each for each in conf.settings().middleware if hasattr(each, "around")]
    # Tracing middleware reads only its own key, whose value differs from send to send.
    trace_keys = [each.trace_key for each in wrapping if hasattr(each, "trace_key")]
    if len(trace_keys) == len(wrapping):
        return None
    return {key: value for key, value in json.loads(meta or "{}").items() if key not in trace_keys}
