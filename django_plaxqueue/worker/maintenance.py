"""Upkeep that any worker may do at any time: schedules, roll-ups and retention. There is no leader."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

from django_plaxqueue import conf
from django_plaxqueue.client import schedules
from django_plaxqueue.store.jobs import retention
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.worker.connection import Unreachable, WorkerConnection

UPKEEP_EVERY = 10.0
#: The longest that a schedule which was edited, resumed or added elsewhere goes unnoticed.
SCHEDULES_EVERY = 5.0


def upkeep(using: str) -> Iterator[None]:
    """One round of upkeep, a batch at a time."""
    rollups.roll_up(using)
    yield
    yield from retention.expire(using, conf.settings().retention)
    yield from retention.remove_orphans(using)


class Maintenance:
    def __init__(self, using: str, registered: threading.Event) -> None:
        self.using, self.registered = using, registered
        #: Set once the schedules that were due at the start have fired.
        self.begun = threading.Event()
        self.over = threading.Event()
        #: Set after the first whole round of upkeep.
        self.kept_up = threading.Event()

    def run(self) -> None:
        connection = WorkerConnection(self.using)
        # Which code's schedules are in force depends on the register of workers.
        self.registered.wait()
        connection.retry(schedules.sync_schedules, self.using)
        schedules_at = upkeep_at = 0.0
        steps = upkeep(self.using)
        while not self.over.wait(max(0, min(schedules_at, upkeep_at) - monotonic())):
            with suppress(Unreachable):
                if monotonic() >= schedules_at:
                    wait = connection.call(schedules.run_due, self.using)
                    wait = SCHEDULES_EVERY if wait is None else min(wait and max(wait, 0.01), SCHEDULES_EVERY)
                    schedules_at = monotonic() + wait
                    self.begun.set()
                if monotonic() >= upkeep_at and connection.call(next, steps, "over"):
                    upkeep_at, steps = monotonic() + UPKEEP_EVERY, upkeep(self.using)
                    self.kept_up.set()
        connection.close()
