"""The supervisor's side of the database: renewing leases, and the register."""

import os
import socket
import threading
import time
from contextlib import suppress

from django_plaxqueue.store import workers
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from django_plaxqueue.version import VERSION
from django_plaxqueue.worker.link import Link, Unreachable
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.process import Process
from django_plaxqueue.worker.renewal import TICK
from django_plaxqueue.worker.routes import Routes


class Keeper:
    """It has a thread of its own, so that a silent database delays no signal and no kill."""

    def __init__(self, options: Options, routes: Routes, name: str, children: list[Process]) -> None:
        self.options, self.routes, self.name, self.children = options, routes, name, children
        self.stopping = False
        self.registered, self.over = threading.Event(), threading.Event()
        self._reported: tuple[float, object] = (-workers.REPORT_EVERY, None)

    def run(self) -> None:
        link = Link(self.options.using)
        while not self.over.is_set():
            with suppress(Unreachable):
                for child in list(self.children):
                    if not child.ended and child.renewal.needed() and not child.frozen:
                        link.call(child.renewal.run)
                self._report(link)
            self.over.wait(TICK)
        with suppress(Unreachable):
            link.call(workers.remove, self.options.using, self.name)
        link.close()

    def _report(self, link: Link) -> None:
        reported_at, reported = self._reported
        if (age := time.monotonic() - reported_at) < 1:
            return
        running = sorted(id for child in list(self.children) for _, id in child.board.running())
        if age < workers.REPORT_EVERY and reported == (running, self.stopping):
            return
        options, routes = self.options, self.routes
        link.call(
            lambda: workers.report(
                options.using,
                name=self.name,
                host=socket.gethostname(),
                pid=os.getpid(),
                version=VERSION,
                queues=self._queues(),
                any_task=bool(routes.tasks and not options.queues),
                group=routes.group,
                primitive=routes.primitive,
                processes=options.processes,
                concurrency=options.concurrency,
                running=running,
                stopping=self.stopping,
            )
        )
        self._reported = (time.monotonic(), (running, self.stopping))
        self.registered.set()

    def _queues(self) -> list[str]:
        routes = self.routes
        names = set(routes.queues or routes.tasks.queues) if routes.tasks else set()
        for name, handler in routes.handlers():
            locator = handler.locator
            if locator.id == DEFAULT_PRIMITIVE or routes.scoped:
                names.add(name)
            elif locator.id is None:
                names.add(f"{locator.group}/{locator.name}/{name}")
            elif place := routes.place(locator.id):
                names.add(f"{place.group}/{place.name}/{name}")
        return sorted(names)
