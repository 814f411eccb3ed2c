"""The threads of a worker's own parts."""

import logging
import os
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import wraps
from typing import ParamSpec

from django_plaxqueue.store import site_code
from django_plaxqueue.worker import reporting

P = ParamSpec("P")


def vital(function: Callable[P, None]) -> Callable[P, None]:
    """End the process if this function fails: a worker must not stay up with a part missing."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except BaseException as error:
            message = "A part of the worker failed, so this process exits."
            reporting.log(logging.CRITICAL, message, exc_info=error)
            reporting.flush(1)
            os._exit(1)

    return run


def start_thread(name: str, function: Callable[[], None]) -> threading.Thread:
    """Run a vital function. The signals that its statements set off are sent from another thread."""
    context = copy_context()
    context.run(site_code.runner.set, reporting.receivers.submit)
    thread = threading.Thread(
        target=context.run, args=(vital(function),), name=f"plaxqueue-{name}", daemon=True
    )
    thread.start()
    return thread
