"""What was planned, run and stored during an upgrade, and what must be true of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

#: No step of the traffic, each of which is one or more sends, may take this many seconds.
LONGEST_WAIT = 2
#: The queue "narrow" runs so many jobs at once, and "metered" delivers so many in WINDOW seconds.
PLACES = 2
RATE, WINDOW = 2, 0.05
#: The seconds between the slots of a schedule.
TICK = 0.5


@dataclass
class Ledger:
    #: Entries of the journal: each job that was to be sent, each step of the traffic, and each run.
    planned: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    #: The name of each job that is in the database at the end, with its status or "archived".
    ends: list = field(default_factory=list)
    #: The name of the job behind each write that committed.
    writes: list = field(default_factory=list)
    #: The time of each slot for which the schedule sent a job.
    slots: list = field(default_factory=list)
    #: The errors in PostgreSQL's log, but for those of the interruptions.
    server_errors: list = field(default_factory=list)
    #: Stored things by name, as the released code read them and as the new code does.
    before: dict = field(default_factory=dict)
    after: dict = field(default_factory=dict)
    #: The uses of those things that failed.
    failed_uses: list = field(default_factory=list)
    #: The kinds of problem while old and new workers ran side by side.
    problems: list = field(default_factory=list)

    def violations(self):
        """For each promise, what breaks it."""
        runs, writes, ends = Counter(run.name for run in self.runs), Counter(self.writes), defaultdict(list)
        for name, status in self.ends:
            ends[name].append(status)
        planned, slots = self.planned, sorted(self.slots)
        return {
            "sends that failed": [f"{each.step}: {each.error}" for each in self.steps if each.error],
            f"sends that waited {LONGEST_WAIT} s": [
                each.step for each in self.steps if each.seconds >= LONGEST_WAIT
            ],
            "deadlocks": [error for error in self.server_errors if "deadlock" in error],
            "other errors in the server's log": [
                each for each in self.server_errors if "deadlock" not in each
            ],
            "jobs lost": [job.name for job in planned if job.ends and not ends[job.name]],
            "jobs that did not end as planned": [
                job.name for job in planned if ends[job.name] not in ([], [job.ends])
            ],
            "jobs run too often or too seldom": [
                job.name for job in planned if job.runs not in (None, runs[job.name])
            ],
            "atomic writes not there exactly once": [
                job.name for job in planned if writes[job.name] != job.writes
            ],
            "runs of one key that overlapped": self._too_many(self._keyed(), 1),
            "runs of one key out of order": self._out_of_order(),
            "runs over a queue's places": self._too_many([self._of("narrow")], PLACES),
            "deliveries over a queue's rate": self._over_rate(),
            "slots sent twice or skipped": [b for a, b in pairwise(slots) if round((b - a) / TICK) != 1],
            "stored things that read differently": [
                name for name, thing in self.before.items() if not kept_whole(thing, self.after.get(name))
            ],
            "stored things that no longer work": self.failed_uses,
            "mixed versions not reported": [] if "versions" in self.problems else ["health"],
        }

    def _of(self, queue):
        return [run for run in self.runs if run.queue == queue]

    def _keyed(self):
        """The runs of each key. In the release, a cancelled job frees its key before it has stopped."""
        by_key = defaultdict(list)
        for run in self.runs:
            if run.key and run.queue != "endless":
                by_key[run.queue, run.key].append(run)
        return [sorted(runs, key=lambda run: run.start) for runs in by_key.values()]

    def _too_many(self, groups, places):
        found = []
        for runs in groups:
            ends = []
            for run in sorted(runs, key=lambda run: run.start):
                ends = [*(end for end in ends if end > run.start), run.at]
                found += [run.name] * (len(ends) > places)
        return found

    def _out_of_order(self):
        """Only the jobs of one sender have an order: two senders' transactions can overlap."""
        return [
            later.name
            for runs in self._keyed()
            for sender in {run.name.split("#")[0] for run in runs}
            for earlier, later in pairwise(run for run in runs if run.name.split("#")[0] == sender)
            if later.id < earlier.id
        ]

    def _over_rate(self):
        runs = sorted(self._of("metered"), key=lambda run: run.claimed)
        spans = zip(runs, runs[RATE:], strict=False)
        return [last.name for first, last in spans if last.claimed - first.claimed < WINDOW]


def kept_whole(old, new):
    """Whether a value is as it was, but for new fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and kept_whole(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(kept_whole, old, new))
    return repr(old) == repr(new)
