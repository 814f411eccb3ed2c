"""Whether anything listens to the framework's signals.

Building a TaskResult and sending both signals takes three times as long as all the rest of a quick task,
so the worker skips them when nothing would come of it. Django and logging have no documented way to ask:
the framework's own receivers are always connected, and Django's default LOGGING enables their level. This
module therefore reads `Signal.receivers` and `Handler.filters`. tests/tasks/test_listeners.py compares its
answers with what a real send does.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.conf import settings
from django.dispatch import Signal
from django.utils.log import RequireDebugTrue

from django_plaxqueue.backend.framework import signals

_logger: logging.Logger = signals.logger
_muted = ContextVar("plaxqueue_muted", default=False)
_logger.addFilter(lambda record: not _muted.get())


def _signal_with(receiver: Callable[..., object]) -> Signal:
    signal = Signal()
    signal.connect(receiver)
    return signal


# The signals with only the framework's receivers, which log. Any difference counts as a listener.
_STARTED, _FINISHED = _signal_with(signals.log_task_started), _signal_with(signals.log_task_finished)
_ENQUEUED = _signal_with(signals.log_task_enqueued)


def hears_enqueues() -> bool:
    """Whether task_enqueued would reach a site's receiver, or the framework's DEBUG log."""
    return signals.task_enqueued.receivers != _ENQUEUED.receivers or _logger.isEnabledFor(logging.DEBUG)


def hears_runs() -> bool:
    """Whether task_started or task_finished would reach a site's receiver, or a log that is kept."""
    return (
        signals.task_started.receivers != _STARTED.receivers
        or signals.task_finished.receivers != _FINISHED.receivers
        or _is_info_kept()
    )


def _is_info_kept() -> bool:
    logger = _logger if _logger.isEnabledFor(logging.INFO) else None
    while logger:
        for handler in logger.handlers:
            if handler.level <= logging.INFO and not _needs_debug(handler):
                return True
        logger = logger.parent if logger.propagate else None
    return False


def _needs_debug(handler: logging.Handler) -> bool:
    """Whether the handler drops everything, as Django's default console does while DEBUG is off."""
    return RequireDebugTrue in map(type, handler.filters) and not settings.DEBUG


@contextmanager
def unlogged() -> Iterator[None]:
    """Keep the framework from logging a failure, since the worker does."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)
