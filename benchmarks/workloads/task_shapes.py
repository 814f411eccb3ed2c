"""What expiry, typed arguments and on_dead cost a drain, in one process."""

import json
from decimal import Decimal
from functools import partial
from uuid import uuid4

from benchmarks import ledger
from benchmarks.measure import RUNS, Worker, scaled, system
from benchmarks.site import task_shapes as tasks
from benchmarks.site.tasks import nothing
from django_plaxqueue import Message, enqueue_many

IMPORTS = {"BENCH_PLAXQUEUE": json.dumps({"IMPORTS": [tasks.__name__]})}


def task_shapes(workers):
    workers.close()
    count = scaled(60_000)
    bodies, send = ledger.bodies(count), system.QUEUES["sync"].send_batch
    typed = [(n, uuid4(), Decimal("9.90")) for n in range(count)]
    fills = {
        "plain": lambda: send(Message(body) for body in bodies),
        "jobs with expires": lambda: send(Message(body, expires="1h") for body in bodies),
        "untyped tasks": partial(enqueue_many, nothing, bodies),
        "typed tasks": partial(enqueue_many, tasks.typed, typed),
        "tasks with on_dead": partial(enqueue_many, tasks.with_on_dead, bodies),
    }
    with Worker({"concurrency": 8}, **IMPORTS) as worker:
        for _ in range(RUNS):
            for case, fill in fills.items():
                system.clear()
                yield case, worker.drain(count, fill), "jobs/s"
