"""Renewing the leases of a worker's jobs, and its own row in the register of workers."""

import os
import socket
import threading
import time
from contextlib import suppress

from django_plaxqueue.store import workers
from django_plaxqueue.values import queue_patterns
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from django_plaxqueue.version import VERSION
from django_plaxqueue.worker.child_process import ChildProcess
from django_plaxqueue.worker.connection import Unreachable, WorkerConnection
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.renewal import TICK
from django_plaxqueue.worker.routes import Routes
from django_plaxqueue.worker.shared import RUNNING


class Heartbeat:
    """It has a thread of its own, so that a silent database delays no signal and no kill."""

    def __init__(self, options: Options, routes: Routes, name: str, children: list[ChildProcess]) -> None:
        self.options, self.routes, self.name, self.children = options, routes, name, children
        self.stopping = False
        self.registered, self.over = threading.Event(), threading.Event()
        self._reported: tuple[float, object] = (-workers.REPORT_EVERY, None)

    def run(self) -> None:
        connection = WorkerConnection(self.options.using)
        while not self.over.is_set():
            with suppress(Unreachable):
                for child in list(self.children):
                    if not child.ended and child.renewal.needed() and not child.frozen:
                        connection.call(child.renewal.run)
                self._report(connection)
            self.over.wait(TICK)
        with suppress(Unreachable):
            connection.call(workers.remove, self.options.using, self.name)
        connection.close()

    def _report(self, connection: WorkerConnection) -> None:
        reported_at, reported = self._reported
        if (age := time.monotonic() - reported_at) < 1:
            return
        children = list(self.children)
        running = sorted(
            each.id for child in children for each in child.shared.entries() if each.state in RUNNING
        )
        stalled = any(child.stalled for child in children)
        if age < workers.REPORT_EVERY and reported == (running, self.stopping, stalled):
            return
        options, routes = self.options, self.routes
        connection.call(
            lambda: workers.report(
                options.using,
                name=self.name,
                host=socket.gethostname(),
                pid=os.getpid(),
                version=VERSION,
                queues=self._queues(),
                any_task=bool(routes.tasks and not queue_patterns.included(options.queues)),
                group=routes.group,
                primitive=routes.primitive,
                processes=options.processes,
                concurrency=options.concurrency,
                running=running,
                stopping=self.stopping,
                stalled=stalled,
            )
        )
        self._reported = (time.monotonic(), (running, self.stopping, stalled))
        self.registered.set()

    def _queues(self) -> list[str]:
        routes = self.routes
        # A task can be sent to any queue, so the patterns themselves are listed too.
        names = {*routes.queues, *filter(routes.serves, routes.tasks.queues)} if routes.tasks else set()
        for name, handler in routes.handlers():
            locator = handler.locator
            if locator.id == DEFAULT_PRIMITIVE or routes.scoped:
                names.add(name)
            elif locator.id is None:
                names.add(f"{locator.group}/{locator.name}/{name}")
            elif primitive := routes.look_up(locator.id):
                names.add(f"{primitive.group}/{primitive.name}/{name}")
        return sorted(names)
