"""Calling the site's log handlers and signal receivers, which may be slow or broken.

In a worker each kind has a thread of its own, so that neither delays a claim, an outcome or a renewal.
"""

import logging
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Any

from django.db import connections

from django_plaxqueue.worker.middleware import sentry_scope

logger = logging.getLogger("django_plaxqueue")

#: A warning about a lasting fault is repeated at most once in this many seconds.
REPEAT_EVERY = 60.0
#: While a log handler is this many records behind, further ones are dropped, to bound the memory.
MAX_BACKLOG = 10_000

_reported_at: dict[object, float] = {}


class Reporter:
    """Calls functions in order, on a thread of its own."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=f"plaxqueue-{name}", daemon=True)
        #: Its length is the count: append() and pop() are atomic, and += is not.
        self._unfinished: list[None] = []
        #: When the call in progress began, or else 0.
        self.busy_since = 0.0

    @property
    def backlog(self) -> int:
        return len(self._unfinished)

    def start(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()

    def submit(self, function: Callable[[], object]) -> None:
        self._unfinished.append(None)
        self._calls.put(partial(copy_context().run, sentry_scope()(function)))

    def _run(self) -> None:
        while True:
            function = self._calls.get()
            self.busy_since = monotonic()
            call_safely(function, BaseException)
            if self._calls.empty():
                call_safely(connections.close_all)
                self.busy_since = 0.0
            self._unfinished.pop()


logs, receivers = Reporter("log"), Reporter("receivers")
_in_background = False


def set_background(on: bool) -> None:
    """On for as long as this process is part of a worker. drain() reports in the caller's thread."""
    global _in_background
    _in_background = on
    if on:
        logs.start()
        receivers.start()


def flush(timeout: float) -> None:
    deadline = monotonic() + timeout
    while (receivers.backlog or logs.backlog) and monotonic() < deadline:
        sleep(0.005)


def call_safely(function: Callable[[], object], caught: type[BaseException] = Exception) -> None:
    try:
        function()
    except caught as error:
        # Not through logging, which may be what failed.
        if _is_first_lately(type(error)):
            with suppress(OSError, ValueError):
                print("A log handler or a signal receiver failed:", file=sys.stderr)
                traceback.print_exception(error)


def log(level: int, message: str, *args: object, **options: Any) -> None:
    if not logger.isEnabledFor(level):
        return
    write = partial(logger.log, level, message, *args, **options)
    if not _in_background:
        call_safely(write)
    elif logs.backlog < MAX_BACKLOG:
        logs.submit(write)
    elif _is_first_lately(logs):
        logs.submit(partial(logger.warning, "A log handler cannot keep up, so some records are dropped."))


def warn_now_and_then(message: str, *args: object, key: object = None, **options: Any) -> None:
    """Warnings count as repeats if they have the same `message` and `key`."""
    if _is_first_lately((message, key)):
        log(logging.WARNING, message, *args, **options)


def _is_first_lately(key: object) -> bool:
    if monotonic() < _reported_at.get(key, -REPEAT_EVERY) + REPEAT_EVERY:
        return False
    _reported_at[key] = monotonic()
    return True
