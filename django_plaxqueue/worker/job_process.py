"""What the two kinds of process that run jobs, children and isolated ones, have in common."""

import gc
import os
import resource
import signal
import sys
from collections.abc import Callable

from django.db import connections
from django.db.backends.signals import connection_created

from django_plaxqueue.client import declarations
from django_plaxqueue.store.statements import actor
from django_plaxqueue.worker import handler_connections, reloader, reporting, sessions
from django_plaxqueue.worker.options import Options


def set_up(options: Options, worker: str, label: str, on_signal: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: on_signal())
    # A process that a handler forks must still die of SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    options.set_up_logging()
    reporting.set_background(True)
    actor.set(f"worker:{worker}")
    for entry in connections.settings.values():
        # Without health checks, a pool would hand out connections that a database restart has broken.
        entry["CONN_HEALTH_CHECKS"] |= bool(entry["OPTIONS"].get("pool"))
    sessions.label_sessions(label)
    connection_created.connect(handler_connections.track)
    reloader.report_modules(options)
    options.routes()
    declarations.close()
    # Large batches cause many full collections. This keeps them from walking all of Django's objects.
    gc.freeze()


def reason_to_retire(options: Options) -> str | None:
    if options.max_memory and _peak_memory() > options.max_memory:
        return "has passed --max-memory"
    return "is running out of file descriptors" if _short_of_descriptors() else None


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _short_of_descriptors() -> bool:
    try:
        lowest_free = os.dup(0)
    except OSError:
        return True
    os.close(lowest_free)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and lowest_free > 0.9 * limit
