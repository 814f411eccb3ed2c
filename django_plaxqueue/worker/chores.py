"""Upkeep that any worker may do at any time: schedules, roll-ups and retention. There is no leader."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

from django_plaxqueue import conf
from django_plaxqueue.client import schedules
from django_plaxqueue.store.jobs import retention
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.worker.link import Link, Unreachable

logger = logging.getLogger("django_plaxqueue")

TIDY_EVERY = 10.0
#: The longest that a schedule which was edited, resumed or added elsewhere goes unnoticed.
SCHEDULES_EVERY = 5.0


def tidy(using: str) -> Iterator[None]:
    """One round of upkeep, a batch at a time."""
    rollups.roll_up(using)
    yield
    yield from retention.expire(using, conf.settings().retention)
    yield from retention.remove_orphans(using)


class Chores:
    def __init__(self, using: str, registered: threading.Event) -> None:
        self.using, self.registered = using, registered
        #: Set once the schedules that were due at the start have fired.
        self.begun = threading.Event()
        self.over = threading.Event()
        self.tidied = threading.Event()

    def run(self) -> None:
        link = Link(self.using)
        # Which code's schedules are in force depends on the register of workers.
        self.registered.wait()
        link.insist(schedules.sync_schedules, self.using)
        schedules_at = tidy_at = 0.0
        steps = tidy(self.using)
        while not self.over.wait(max(0, min(schedules_at, tidy_at) - monotonic())):
            with suppress(Unreachable):
                if monotonic() >= schedules_at:
                    wait = link.call(schedules.run_due, self.using)
                    wait = SCHEDULES_EVERY if wait is None else min(max(wait, 0.01), SCHEDULES_EVERY)
                    schedules_at = monotonic() + wait
                    self.begun.set()
                if monotonic() >= tidy_at and link.call(next, steps, "over"):
                    tidy_at, steps = monotonic() + TIDY_EVERY, tidy(self.using)
                    self.tidied.set()
        link.close()
