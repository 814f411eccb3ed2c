"""The things that go wrong."""

import signal
import time
from contextlib import contextmanager, suppress

import psutil
from django.db import connection

from django_plaxqueue import Queue, get_queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import Job
from tests.waiting import wait_until
from tests.worker.jobs import OTHER_SESSIONS, sql

WORKERS, CONCURRENCY = 4, 8
LEASE = 2
SETTINGS = {"PLAXQUEUE": {"CANCEL_GRACE": "1s"}}


class Faults:
    def __init__(self, cluster, proxy, fleet, random, baiter, patch):
        self.cluster, self.proxy, self.fleet, self.random, self.baiter = cluster, proxy, fleet, random, baiter
        # The real deadline for a silent link would make each stall cost a quarter of a minute.
        self.patch = {"django_plaxqueue.worker.connection.DEADLINE": 2, **patch}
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
        n, find = self._freeze("manual"), self.fleet.journal.find
        # Or the next fault could end the stale run before it has tried its ack.
        wait_until(lambda: len(find("acked", n=n) + find("refused", n=n)) >= 2, 60)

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

    def time_out_jobs(self):
        with self._beside_bystanders():
            for n in self._send("timed", 2, hangs=True):
                self.fleet.journal.wait_for("run", 2, n=n)

    def cancel_and_requeue_jobs(self):
        """Among them are two that ignore the cancel, one for a moment and one until it is killed."""
        journal, gate = self.fleet.journal, self._gate()
        with self._beside_bystanders():
            deaf = self._send("plain", 1, waits_at=gate)
            slow = self._send("plain", 1, {"concurrency_key": gate}, waits_at=f"{gate}-slow")
            self._send("plain", 1, {"concurrency_key": gate}, follows=True)
            for n in deaf + slow:
                journal.wait_for("run", n=n)
            busy = Job.objects.filter(status="leased").exclude(queue="bystander").values_list("queue", "id")
            chosen = {*busy[:50], *busy.filter(body__n__in=deaf + slow)}
            cancelled = [job for job in chosen if self._try(Queue.cancel, *job)]
            time.sleep(0.3)
            journal.open(f"{gate}-slow")
            time.sleep(1.5)  # Past CANCEL_GRACE.
        for job in cancelled:
            self._try(Queue.requeue, *job)
        journal.open(gate)

    def snooze_and_crash_behind_slow_receivers(self):
        journal, gate = self.fleet.journal, self._gate()
        self._send_to_every_worker(
            "doomed", {"max_attempts": 1, "meta": {"receiver_waits_at": gate}}, dies=True
        )
        for n in self._send("treacherous", 3, snoozes=True):
            # A faulty worker acks the job without running it, which is for the ledger to report.
            done = Job.objects.filter(body__n=n, status="done")
            wait_until(lambda n=n, done=done: journal.is_open(f"crashed-{n}") or done.exists(), 60)
        journal.open(gate)
        left = Job.objects.filter(queue="doomed")
        wait_until(lambda: not left.filter(completed_at=None).exists(), 60)
        get_queue("doomed").select("dead").requeue()

    @contextmanager
    def _beside_bystanders(self):
        """Have a few long jobs run throughout the block, which nothing in it may restart."""
        gate = self._gate()
        self.baiter.ledger.bystanders.update(self._send_to_every_worker("bystander", waits_at=gate))
        try:
            yield
        finally:
            self.fleet.journal.open(gate)
        # Their long lease would keep them from the next worker, if a later fault killed theirs.
        wait_until(lambda: not Job.objects.filter(queue="bystander", completed_at=None).exists(), 60)

    def _send(self, queue, count, options=None, **body):
        numbers = [next(self.baiter.numbers) for _ in range(count)]
        self.baiter.commit([(queue, n) for n in numbers], options, **body)
        return numbers

    def _send_to_every_worker(self, queue, options=None, **body):
        """Send jobs one by one until each worker has run one, or half of all places could be taken."""
        numbers, reached = [], set()
        while len(reached) < WORKERS and len(numbers) < WORKERS * CONCURRENCY // 2:
            numbers += self._send(queue, 1, options, **body)
            reached.add(self.fleet.journal.wait_for("run", n=numbers[-1]).group)
        return numbers

    def _gate(self):
        return f"gate-{next(self.baiter.numbers)}"

    def _try(self, action, queue, id):
        try:
            action(get_queue(queue), id)
        except InvalidArgument:  # It has just finished.
            return False
        return True

    def _freeze(self, queue):
        """Stop the worker that runs a job until another has that job, then let both try to finish it."""
        journal, gate = self.fleet.journal, self._gate()
        [n] = self._send(queue, 1, waits_at=gate)
        worker = self.fleet.owner(journal.wait_for("run", n=n))
        worker.signal_group(signal.SIGSTOP)
        try:
            wait_until(lambda: journal.find("run", n=n)[-1].group != worker.pid, 60)
        finally:
            worker.signal_group(signal.SIGCONT)
            journal.open(gate)
        return n

    def _start(self):
        return self.fleet.start(
            "--lease",
            f"{LEASE}s",
            "--concurrency",
            CONCURRENCY,
            url=self.proxy.url,
            patch=self.patch,
            settings=SETTINGS,
        )


NAMES = [name for name in vars(Faults) if not name.startswith("_")]
#: After these a lease may run out under a job that is still running.
OUTAGES = [name for name in NAMES if name.startswith(("freeze", "terminate", "crash", "cut", "stall"))]
