"""Who hears the framework's signals. Building a TaskResult costs more than a quick task does."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.conf import settings
from django.utils.log import RequireDebugTrue

from django_plaxqueue.backend.framework import signals

_logger: logging.Logger = signals.logger
_muted = ContextVar("plaxqueue_muted", default=False)
_logger.addFilter(lambda record: not _muted.get())

# The framework connects one receiver to each signal, which logs.
_ENQUEUED, _STARTED, _FINISHED = (
    [entry for entry in signal.receivers if entry[0][0] == id(receiver)]
    for signal, receiver in (
        (signals.task_enqueued, signals.log_task_enqueued),
        (signals.task_started, signals.log_task_started),
        (signals.task_finished, signals.log_task_finished),
    )
)


def hears_enqueues() -> bool:
    return signals.task_enqueued.receivers != _ENQUEUED or _is_logged(logging.DEBUG)


def hears_runs() -> bool:
    """Whether task_started or task_finished would reach a site's receiver, or a log that is kept."""
    return (
        signals.task_started.receivers != _STARTED
        or signals.task_finished.receivers != _FINISHED
        or _is_logged(logging.INFO)
    )


def _is_logged(level: int) -> bool:
    if not _logger.isEnabledFor(level):
        return False
    # Django's default LOGGING lets INFO through, to a console that drops it unless DEBUG is on.
    logger: logging.Logger | None = _logger
    while logger:
        for handler in logger.handlers:
            if handler.level <= level and not _debug_only(handler):
                return True
        logger = logger.parent if logger.propagate else None
    return False


def _debug_only(handler: logging.Handler) -> bool:
    return RequireDebugTrue in map(type, handler.filters) and not settings.DEBUG


@contextmanager
def unlogged() -> Iterator[None]:
    """Keep the framework from logging a failure, since the worker does."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)
