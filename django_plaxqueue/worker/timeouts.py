"""Raising TimeoutError inside sync code. Only a signal can break into a blocking call."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import FrameType

import psycopg
from psycopg.pq import ExecStatus

from django_plaxqueue.worker.failures import timed_out
from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.handlers import Handler

_COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH)


def can_raise() -> bool:
    """Python handles signals on the main thread only."""
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


@contextmanager
def time_limit(
    handler: Handler, connections: HandlerConnections, on_timeout: Callable[[FrameType | None], None]
) -> Iterator[None]:
    def raise_timeout(number: int, frame: FrameType | None) -> None:
        on_timeout(frame)
        # Left to run, a statement would commit after the job had failed. Reading the server's
        # answer waits for its end, and leaves the connection fit for the job's own clean-up.
        for raw in connections.cancel_statements():
            with suppress(psycopg.Error):
                while (result := raw.pgconn.get_result()) is not None:
                    if result.status in _COPYING:  # It would give this answer for ever.
                        connections.cut()
                        break
        raise timed_out(handler)

    # The caller of drain() may have an alarm of its own, as test runners do.
    started, outer_handler = monotonic(), signal.signal(signal.SIGALRM, raise_timeout)
    outer_delay, outer_interval = signal.setitimer(signal.ITIMER_REAL, handler.timeout or 0)
    try:
        yield
    finally:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0)
        finally:
            signal.signal(signal.SIGALRM, outer_handler)
            if outer_delay:
                left = max(outer_delay - (monotonic() - started), 0.001)
                signal.setitimer(signal.ITIMER_REAL, left, outer_interval)
