"""What a worker was asked to do. Children get a copy."""

import logging
import os
import socket
from dataclasses import dataclass
from secrets import token_hex

from django_plaxqueue.worker.handlers import discover
from django_plaxqueue.worker.launch import Launcher
from django_plaxqueue.worker.routes import DEFAULT_LEASE, Routes


@dataclass(frozen=True, slots=True)
class Options:
    using: str
    launcher: Launcher
    queues: tuple[str, ...] = ()
    group: str | None = None
    primitive: str | None = None
    processes: int = 1
    concurrency: int = 4
    lease: float = DEFAULT_LEASE
    burst: bool = False
    grace: float = 25.0
    max_jobs: int | None = None
    #: In bytes.
    max_memory: int | None = None
    verbosity: int = 1
    #: With --reload: the file to which each process adds the paths of the modules that it has loaded.
    module_list: str | None = None

    def routes(self) -> Routes:
        return Routes(self.using, discover(), self.queues, self.group, self.primitive, self.lease)

    def set_up_logging(self) -> None:
        """Log to standard error, unless the site has a handler for it."""
        logger = logging.getLogger("django_plaxqueue")
        # By default, LOGGING disables the loggers that exist before it is applied.
        logger.disabled = False
        if not logger.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s [%(process)d] %(message)s"))
            logger.addHandler(handler)
            logger.setLevel(
                logger.level or (logging.WARNING, logging.INFO, logging.DEBUG)[min(self.verbosity, 2)]
            )


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}:{token_hex(2)}"
