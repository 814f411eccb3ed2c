"""What was sent, run and written, kept apart from the queue's tables, and what must be true of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

TABLES = """
    CREATE TABLE ledger_send (n bigint PRIMARY KEY);
    CREATE TABLE ledger_write (n bigint, receipt text)"""

#: The limits of two tenants, in each queue: runs at once, and deliveries in so many seconds.
NARROW, PLACES = "narrow", 2
METERED, RATE, WINDOW = "metered", 2, 0.1


@dataclass
class Ledger:
    #: The queue of each job, by its number, whatever became of its transaction.
    queues: dict = field(default_factory=dict)
    committed: set = field(default_factory=set)
    #: The time of the claim, the job's number and the receipt of each delivery.
    runs: list = field(default_factory=list)
    #: The number and receipt of each atomic job's write.
    writes: list = field(default_factory=list)
    #: The same for each other ack that took effect.
    acks: list = field(default_factory=list)
    #: The receipts of the deliveries whose handler got to its end.
    finished: set = field(default_factory=set)
    #: The key, start, end and job's number of each run that has a concurrency key.
    keyed_runs: list = field(default_factory=list)
    #: The same for the runs of tenant NARROW, with their queue in place of a key.
    narrow_runs: list = field(default_factory=list)
    #: The queue, the time of the claim and the job's number of each delivery to tenant METERED.
    metered_runs: list = field(default_factory=list)
    #: The start and end of each time in which leases could not be renewed.
    outages: list = field(default_factory=list)
    #: Jobs that were running while others timed out or were cancelled.
    bystanders: set = field(default_factory=set)
    #: The only figures from the queue itself: the jobs that it calls done.
    done: set = field(default_factory=set)
    #: And those that were still ready or leased when nothing had moved for a minute.
    unfinished: set = field(default_factory=set)

    def violations(self):
        """For each promise, the numbers of the jobs that break it."""
        last = {n: receipt for _, n, receipt in sorted(self.runs)}
        written = Counter(n for n, _ in self.writes)
        deliveries = Counter(n for _, n, _ in self.runs)
        honoured = defaultdict(list)
        for n, receipt in self.writes + self.acks:
            honoured[n].append(receipt)
        atomic = {n for n in self.committed if self.queues[n] == "atomic"}
        return {
            "committed jobs lost": self.committed - (last.keys() & self.done),
            "rolled-back jobs run": last.keys() - self.committed,
            # Nothing is delivered after an ack, so only the last delivery's may count.
            "stale receipts honoured": {n for n, receipts in honoured.items() if receipts != [last.get(n)]},
            "atomic writes not there exactly once": {
                n for n in atomic | written.keys() if written[n] != (n in atomic)
            },
            "done jobs whose handler did not finish": {
                n for n in self.done if last.get(n) not in self.finished
            },
            "runs of one key that overlapped": self._overlapping(self.keyed_runs, 1),
            "runs over a tenant's places": self._overlapping(self.narrow_runs, PLACES),
            "deliveries over a tenant's rate": self._over_rate(),
            "jobs left waiting": self.unfinished,
            "jobs restarted by another job": {n for n in self.bystanders if deliveries[n] > 1},
        }

    def _overlapping(self, runs, places):
        """A run that has lost its lease can be overtaken, so those that met an outage are left out."""
        found, busy_until = set(), defaultdict(list)
        for key, start, end, n in sorted(runs):
            if not any(start <= to and since <= end for since, to in self.outages):
                busy_until[key] = [until for until in busy_until[key] if until > start] + [end]
                if len(busy_until[key]) > places:
                    found.add(n)
        return found

    def _over_rate(self):
        runs = sorted(self.metered_runs)
        return {
            n
            for (first_queue, first, _), (queue, last, n) in zip(runs, runs[RATE:], strict=False)
            if queue == first_queue and last - first < WINDOW
        }
