"""What was sent, run and written, kept apart from the queue's tables, and what must be true of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

TABLES = """
    CREATE TABLE ledger_send (n bigint PRIMARY KEY);
    CREATE TABLE ledger_write (n bigint, receipt text)"""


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
    #: The only figure from the queue itself: the jobs that it calls done.
    done: set = field(default_factory=set)

    def violations(self):
        """For each promise, the numbers of the jobs that break it."""
        last = {n: receipt for _, n, receipt in sorted(self.runs)}
        written = Counter(n for n, _ in self.writes)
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
        }
