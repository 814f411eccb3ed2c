"""Upkeep that any worker may do at any time: schedules, expiry, callbacks, roll-ups and retention."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

from django_plaxqueue import conf
from django_plaxqueue.client import schedules
from django_plaxqueue.store.jobs import due, retention, tenant_usage, waking
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.store.statements import Address
from django_plaxqueue.worker.connection import Unreachable, WorkerConnection
from django_plaxqueue.worker.follow_ups import FollowUps
from django_plaxqueue.worker.routes import Routes

UPKEEP_EVERY = 10.0
#: The longest that a schedule which was edited, resumed or added elsewhere goes unnoticed.
SCHEDULES_EVERY = 5.0
#: The same for a death that another process caused, and for a job that was sent with `expires`.
FOLLOW_UPS_EVERY = 5.0
#: Jobs that expire one after another are gathered for this long. It is also how soon hurry() is noticed.
TICK = 0.2


def upkeep(using: str) -> Iterator[None]:
    """One round of upkeep, a batch at a time."""
    rollups.roll_up(using)
    yield
    yield from retention.expire(using, conf.settings().retention)
    work = due.next_work(using)
    yield from retention.remove_orphans(using, work)
    # Claims wake workflows. Where nobody claims, waking them here lets `health` report them as due.
    unclaimed = (each for each in work if each.tasks is None and each.wait < -UPKEEP_EVERY and each.group)
    for address in {Address(using, each.primitive_id, each.queue) for each in unclaimed}:
        while waking.wake(address):
            yield
    yield from tenant_usage.forget(using)


class Maintenance:
    def __init__(self, using: str, registered: threading.Event, routes: Routes) -> None:
        self.using, self.registered = using, registered
        self._follow_ups = FollowUps(routes)
        #: How often hurry() was called, and how many of those calls came before the last complete round.
        self._asked = self._answered = 0
        #: Set when it has sent a callback or expired a job, which may have made another one due.
        self.changed_jobs = threading.Event()
        #: Set once the schedules and callbacks that were due at the start have been sent.
        self.begun = threading.Event()
        self.over = threading.Event()
        #: Set after the first whole round of upkeep.
        self.kept_up = threading.Event()

    def hurry(self) -> None:
        """Look for deaths now, since a job of this worker may have died."""
        self._asked += 1

    @property
    def is_behind(self) -> bool:
        return self._answered < self._asked

    def run(self) -> None:
        connection = WorkerConnection(self.using)
        # Which code's schedules are in force depends on the register of workers.
        self.registered.wait()
        connection.retry(schedules.sync_schedules, self.using)
        schedules_at = follow_ups_at = upkeep_at = 0.0
        steps = upkeep(self.using)
        while not self.over.wait(min(min(schedules_at, follow_ups_at, upkeep_at) - monotonic(), TICK)):
            with suppress(Unreachable):
                if monotonic() >= schedules_at:
                    wait = connection.call(schedules.run_due, self.using)
                    wait = SCHEDULES_EVERY if wait is None else min(wait and max(wait, 0.01), SCHEDULES_EVERY)
                    schedules_at = monotonic() + wait
                if monotonic() >= follow_ups_at or self.is_behind:
                    follow_ups_at = connection.call(self._follow_up)
                self.begun.set()
                if monotonic() >= upkeep_at and connection.call(next, steps, "over"):
                    upkeep_at, steps = monotonic() + UPKEEP_EVERY, upkeep(self.using)
                    self.kept_up.set()
        connection.close()

    def _follow_up(self) -> float:
        """Do one round, and return when the next is due."""
        asked = self._asked
        changed, more, wait = self._follow_ups.run()
        if changed:
            self.changed_jobs.set()
        if more:
            return 0.0
        self._answered = asked
        return monotonic() + min(max(wait, TICK), FOLLOW_UPS_EVERY)
