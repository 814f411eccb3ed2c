"""Sending in transactions, some of which roll back."""

import time
from contextlib import closing
from itertools import groupby

from django.db import Error, connection, transaction

from django_plaxqueue import Message, get_queue
from tests.chaos.ledger import METERED, NARROW
from tests.worker.jobs import sql

QUEUES = {"plain": 55, "async": 20, "atomic": 20, "manual": 5, "timed": 1}
ROLLBACKS = 0.1


class Producer:
    """It sends the jobs that have these numbers, and gives their negatives to those that it rolls back."""

    def __init__(self, numbers, ledger, random):
        self.numbers, self.ledger, self.random = iter(numbers), ledger, random

    def send(self, count, seconds):
        """Commit `count` jobs, spread over so many seconds."""
        with closing(connection):
            left = count
            while left:
                numbers = [next(self.numbers) for _ in range(min(left, self.random.randint(1, 100)))]
                self.commit(self.plan(numbers))
                if self.random.random() < ROLLBACKS:
                    self.attempt(self.plan([-n for n in numbers]), roll_back=True)
                left -= len(numbers)
                time.sleep(seconds * len(numbers) / count)

    def plan(self, numbers):
        return sorted(
            zip(self.random.choices([*QUEUES], QUEUES.values(), k=len(numbers)), numbers, strict=True)
        )

    def commit(self, plan, options=None, **body):
        while not self.attempt(plan, options=options, **body):
            time.sleep(0.1)
        self.ledger.committed.update(n for _, n in plan)

    def attempt(self, plan, roll_back=False, options=None, **body):
        self.ledger.queues.update((n, queue) for queue, n in plan)
        try:
            with transaction.atomic():
                # These rows are there already if an earlier try committed without getting its answer.
                insert = "INSERT INTO ledger_send SELECT unnest(%s) ON CONFLICT DO NOTHING RETURNING n"
                if sql(insert, [n for _, n in plan]):
                    for queue, jobs in groupby(plan, lambda job: job[0]):
                        get_queue(queue).send_batch(message(n, body, options or {}) for _, n in jobs)
                transaction.set_rollback(roll_back)
        except Error:
            connection.close()
            return False
        return True


def message(n, body, options):
    if body:
        return Message({"n": n, **body}, priority=100, **options)
    # Attempts enough that bad luck alone kills no job.
    return Message(
        {"n": n}, max_attempts=100, concurrency_key=n % 7 if n % 97 == 0 else None, tenant=tenant(n)
    )


def tenant(n):
    """Half of the jobs have none. One tenant floods, two have limits, and many have a few jobs each."""
    if n % 2 == 0:
        return None
    return {1: NARROW, 3: METERED, 5: f"small-{n % 300}"}.get(n % 40, "flood")
