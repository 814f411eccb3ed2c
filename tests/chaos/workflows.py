"""Workflows in the chaos run: their code, their sender, and their own ledger."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from django.db import Error, connection, transaction

from django_plaxqueue import Message, get_queue, handler, task_options, workflow
from django_plaxqueue.client.events import send_event
from django_plaxqueue.models import AuditEntry, Job
from tests.tasks.declared import task
from tests.worker.jobs import sql

QUEUE = "workflows"
#: One is sent for so many plain jobs.
JOBS_PER_WORKFLOW = 50
TABLE = "CREATE TABLE ledger_step (n bigint, step text, value bigint)"


def write(n, step, value=0):
    sql("INSERT INTO ledger_step VALUES (%s, %s, %s) RETURNING n", n, step, value)


def children_of(n):
    return range(1, n % 8 + 2)


@task
@task_options(retries=100, backoff=lambda attempt: "100ms", atomic=True)
def part(n, position):
    write(n, "part", position)
    return position


def fan_in(n, results):
    """It writes how many parts had committed too, so that one which came early shows."""
    [(parts,)] = sql("SELECT count(*) FROM ledger_step WHERE n = %s AND step = 'part'", n)
    write(n, "fan-in", sum(results) if parts == len(results) else -1)


@handler(QUEUE, backoff=lambda attempt: "100ms")
def flow(job):
    n = job.body["workflow"]
    workflow.step("pause", time.sleep, 0.02)
    workflow.atomic_step("first", write, n, "first")
    results = workflow.gather("parts", [workflow.call(part, n, position) for position in children_of(n)])
    workflow.atomic_step("fan-in", fan_in, n, results)
    workflow.sleep("nap", "50ms")
    workflow.atomic_step("last", write, n, "last", workflow.wait_event("go"))


@dataclass
class Workflows:
    #: The job of each workflow, by its number.
    ids: dict = field(default_factory=dict)
    #: The number, step and value of each write.
    writes: list = field(default_factory=list)
    done: set = field(default_factory=set)
    #: By job, how often it was woken. It waits three times at most.
    wakes: Counter = field(default_factory=Counter)

    def send(self, count, seconds):
        """Start workflows over so many seconds. Each gets its event after the next has been sent."""
        with closing(connection):
            earlier = []
            for n in range(len(self.ids), len(self.ids) + count):
                self.ids[n] = _until_committed(_start, n)
                for each in earlier:
                    _until_committed(send_event, self.ids[each], "go", each)
                earlier = [n]
                time.sleep(seconds / count)
            for each in earlier:
                _until_committed(send_event, self.ids[each], "go", each)

    def complete(self):
        self.writes = sql("SELECT n, step, value FROM ledger_step")
        self.done = set(Job.objects.filter(queue=QUEUE, status="done").values_list("id", flat=True))
        woken = AuditEntry.objects.filter(action="wake").values_list("job_ids", flat=True)
        self.wakes = Counter(id for ids in woken for id in ids)

    def violations(self):
        expected = Counter()
        for n in self.ids:
            expected.update([(n, "first", 0), (n, "fan-in", sum(children_of(n))), (n, "last", n)])
            expected.update((n, "part", position) for position in children_of(n))
        written = Counter(self.writes)
        wrong = {(n, step) for n, step, _ in (expected - written) + (written - expected)}
        return {
            "workflows that did not finish": {n for n, id in self.ids.items() if id not in self.done},
            "atomic steps not there exactly once": {n for n, step in wrong if step != "fan-in"},
            "fan-ins not there exactly once": {n for n, step in wrong if step == "fan-in"},
            "workflows woken too often": {n for n, id in self.ids.items() if self.wakes[id] > 3},
        }


def _start(n):
    # The key makes it safe to try again after a commit that got no answer.
    message = Message({"workflow": n}, max_attempts=100, idempotency_key=n, tenant=n % 3 or None)
    return get_queue(QUEUE).send_batch([message])[0].id


def _until_committed(function, *args):
    while True:
        try:
            with transaction.atomic():
                return function(*args)
        except Error:
            connection.close()
            time.sleep(0.1)
