"""The things that go wrong."""

import signal
import time
from contextlib import suppress

import psutil
from django.db import connection

from tests.waiting import wait_until
from tests.worker.jobs import OTHER_SESSIONS, sql

WORKERS = 4
LEASE = "2s"


class Faults:
    def __init__(self, cluster, proxy, fleet, random, baiter, patch):
        self.cluster, self.proxy, self.fleet, self.random, self.baiter = cluster, proxy, fleet, random, baiter
        # The real deadline for a silent link would make each stall cost a quarter of a minute.
        self.patch = {"django_plaxqueue.worker.link.DEADLINE": 2, **patch}
        self.workers = [self._start() for _ in range(WORKERS)]
        fleet.journal.wait_for("polled", WORKERS)

    def kill_a_worker(self):
        number = self.random.randrange(WORKERS)
        self.workers[number].destroy()
        self.workers[number] = self._start()

    def kill_a_process(self):
        worker = self.random.choice(self.workers)
        pid = wait_until(lambda: self.fleet.journal.find("polled", group=worker.pid))[-1].pid
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).ppid() == worker.pid:
                process.kill()

    def freeze_an_atomic_job(self):
        self._freeze("atomic")

    def freeze_a_job_that_acks_itself(self):
        self._freeze("manual")

    def terminate_connections(self):
        connection.close()
        sql(f"SELECT pg_terminate_backend(pid) {OTHER_SESSIONS}")

    def crash_postgresql(self):
        self.cluster.crash()
        self.cluster.start()

    def cut_the_link(self):
        self.proxy.cut()

    def stall_the_link(self):
        self.proxy.stall()
        time.sleep(4)
        self.proxy.resume()
        self.proxy.cut()

    def _freeze(self, queue):
        """Stop the worker that runs a job until another has that job, then let both try to finish it."""
        journal, n = self.fleet.journal, next(self.baiter.numbers)
        self.baiter.commit([(queue, n)], bait=True)
        worker = self.fleet.owner(journal.wait_for("run", n=n))
        worker.signal_group(signal.SIGSTOP)
        try:
            wait_until(lambda: journal.find("run", n=n)[-1].group != worker.pid, 60)
        finally:
            worker.signal_group(signal.SIGCONT)
            journal.open(f"bait-{n}")

    def _start(self):
        return self.fleet.start("--lease", LEASE, url=self.proxy.url, patch=self.patch)


NAMES = [name for name in vars(Faults) if not name.startswith("_")]
