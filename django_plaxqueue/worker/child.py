"""A child process: it claims jobs, runs them and stores their outcomes, each on threads of their own."""

import logging
import math
import os
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from time import monotonic

from django_plaxqueue.store.db.listener import Watch, watching
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.values.scalars import MAX_BATCH, MAX_INT
from django_plaxqueue.worker import handler_connections, job_process, reporting
from django_plaxqueue.worker.attempt import Run
from django_plaxqueue.worker.backlog import POLL, START_WITHIN
from django_plaxqueue.worker.completer import Completer
from django_plaxqueue.worker.connection import Unreachable, WorkerConnection
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.fetcher import Fetcher, Room
from django_plaxqueue.worker.isolation import Isolation
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.pool import Pool
from django_plaxqueue.worker.shared import Phase, SharedAttempts
from django_plaxqueue.worker.threads import start_thread, vital
from django_plaxqueue.worker.wakeup import Wakeup

#: Once the supervisor is gone nobody renews leases, so running jobs get only this long.
ORPHAN_GRACE = 3.0
#: While jobs keep ending, their outcomes wait this long, to be stored in fewer statements.
STORE_DELAY = 0.005
#: While runs wait for a place, outcomes wait this many times as long.
STORE_DELAYS = 5
#: How often the limits on a process and on its waiting jobs are checked.
CHECK_EVERY = 0.05


def main(channel: Connection, options: Options, name: str, label: str, memory: int) -> None:
    shared, wakeup = SharedAttempts.open(memory), Wakeup()

    def stop() -> None:
        shared.stopping = True
        wakeup.set()

    job_process.set_up(options, name, label, on_signal=stop)
    Child(channel, options, name, label, shared, wakeup).run()


class Child:
    def __init__(
        self,
        supervisor: Connection,
        options: Options,
        name: str,
        label: str,
        shared: SharedAttempts,
        wakeup: Wakeup,
    ) -> None:
        self._supervisor, self._options, self._shared, self._wakeup = supervisor, options, shared, wakeup
        routes = options.routes()
        self._executor = Executor(routes.tasks)
        self._fetcher = Fetcher([routes], name, shared, in_worker=True)
        self._completer = Completer(
            shared, self._executor.progress, self._fetcher.stored, wait_for_locks=False
        )
        self._isolation = Isolation(options, name, label, shared)
        self._pool = Pool(
            options.concurrency, shared, self._executor, self._isolation, self._completer, wakeup
        )
        self._jobs_left = options.max_jobs or math.inf
        self._checked_at = self._stored_at = 0.0

    @vital
    def run(self) -> None:
        start_thread("monitor", self._monitor)
        start_thread("completer", self._store_outcomes)
        self._pool.loop.serve(on_start=lambda: start_thread("fetcher", self._serve))

    def _serve(self) -> None:
        shared = self._shared
        connection = WorkerConnection(
            self._options.using, on_silence=lambda: self._pool.cut_connections(self._options.using)
        )
        shared.phase = Phase.SERVING
        with watching(self._options.using, Watch(self._notified)):
            while shared.phase == Phase.SERVING and not shared.stopping:
                with suppress(Unreachable):
                    self._fetch(connection)
                self._check()
        shared.phase = max(shared.phase, Phase.RETIRING)  # Also after a signal to this process alone.
        connection.close()
        while shared.count:
            self._pool.give_back(math.inf if shared.stopping else monotonic())
            self._wakeup.wait(CHECK_EVERY)
        self._isolation.close_idle(0)
        reporting.flush(math.inf)
        self._pool.loop.stop()

    def _fetch(self, connection: WorkerConnection) -> None:
        pool, fetcher = self._pool, self._fetcher
        room = Room(pool.places, pool.free, len(pool.waiting), int(min(self._jobs_left, MAX_INT)))
        runs = connection.call(fetcher.fetch, room)
        if runs:
            self._jobs_left -= sum(map(len, runs))
            pool.add(runs, self._start_by(runs))
        elif runs is None:
            pool.low_water, wait = fetcher.low_water, fetcher.next_turn_at() - monotonic()
            if wait > 0:
                self._wakeup.wait(min(wait, CHECK_EVERY if self._shared.count else POLL))
            elif len(pool.waiting) == room.waiting or len(pool.waiting) > fetcher.low_water:
                self._wakeup.wait(CHECK_EVERY)

    def _start_by(self, runs: list[Run]) -> float:
        first = runs[0][0]
        lease = first.route.lease if first.route.handler else min(run[0].row[AT["lease"]] for run in runs)
        # Counted from before the claim, so that after a stall no job starts whose lease is over.
        return float(min(monotonic() + START_WITHIN, self._shared.claimed_at[first.slot] + lease))

    def _check(self) -> None:
        """Give back what has waited too long, and see whether this process should stop serving."""
        shared, reason = self._shared, None
        if (now := monotonic()) > self._checked_at + CHECK_EVERY:
            self._checked_at = now
            for run in self._pool.give_back(now):
                run[0].route.runtime.forget()
                self._jobs_left += len(run)
            # Only after its first job: a --max-memory below the starting size would restart it for ever.
            if reason := self._stored_at and job_process.reason_to_retire(self._options):
                reporting.log(logging.INFO, "This process %s, so it makes way for a new one.", reason)
        if reason or shared.must_retire or self._jobs_left <= 0:
            shared.phase = Phase.RETIRING
        elif self._options.burst and not shared.count and not self._fetcher.backlogs:
            # An outcome can make another job due, so only a poll since the last one counts.
            if self._fetcher.polled_from > self._stored_at:
                shared.phase = Phase.FINISHED
            else:
                self._fetcher.poll_at = 0.0

    def _store_outcomes(self) -> None:
        completer, connection = self._completer, WorkerConnection(self._options.using)
        connection.retry(lambda: None)  # Connect now: jobs may use up the server's connections later.
        while True:
            if not completer.ended:
                completer.wakeup.wait(0.25 if self._shared.count else POLL)
            if not completer.ended and not self._executor.progress.postponed:
                continue
            for _ in range(STORE_DELAYS if self._pool.waiting else 1):
                if 0 < len(completer.ended) < min(self._shared.count, MAX_BATCH // 2):
                    completer.awaited.wait(STORE_DELAY)
            self._stored_at = math.inf
            connection.retry(completer.store)
            self._shared.possible_deaths = completer.counts["dead"] + completer.counts["settled"]
            self._stored_at = monotonic()
            self._wakeup.set()

    def _notified(self, payload: str) -> None:
        self._fetcher.notifications.append(payload)
        self._wakeup.set()

    def _monitor(self) -> None:
        """The upkeep that must go on while the database or the event loop is stuck."""
        shared = self._shared
        # The supervisor sends nothing, so the channel is readable only once it has died.
        while not self._supervisor.poll(0.25):
            shared.threads_seen_at = monotonic()
            shared.reporting_since = min(
                filter(None, (reporting.receivers.busy_since, reporting.logs.busy_since)), default=0
            )
            self._pool.cut_overdue()
            handler_connections.close_dropped()
            self._isolation.close_idle()
            if shared.must_retire:
                self._wakeup.set()
        shared.stopping = True
        self._wakeup.set()
        time.sleep(ORPHAN_GRACE)
        os._exit(1)
