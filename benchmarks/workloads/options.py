"""What each ordinary option costs, beside a plain drain: one process, concurrency 8 and no-op jobs."""

import json

from benchmarks import ledger
from benchmarks.measure import RUNS, Worker, scaled, system
from benchmarks.workloads.growth import drain
from benchmarks.workloads.shapes import ODD_JOBS
from django_plaxqueue import Message

SETTINGS = {"processes": 1, "concurrency": 8}


def options(workers):
    workers.close()
    with Worker(SETTINGS, **ODD_JOBS) as worker:
        before = worker.megabytes(), len(worker.each(lambda process: process))
        drain(worker, scaled(1000), queue="'sync-timeout'")
        started = len(worker.each(lambda process: process)) - before[1]
        yield "memory of an isolated process", (worker.megabytes() - before[0]) / started, "MB"
        for _ in range(RUNS):
            for case, rate in _rates(worker):
                yield case, rate, "jobs/s"
                system.clear()
    quiet = json.dumps({"NOTIFY": False})
    with Worker(SETTINGS, BENCH_PLAXQUEUE=quiet) as worker:
        for _ in range(RUNS):
            yield "one concurrency key, NOTIFY off", _one_key(worker), "jobs/s"
            system.clear()


def _rates(worker):
    queue = system.QUEUES["sync"]
    yield "plain", drain(worker, scaled(100_000))
    yield "sync timeout", drain(worker, scaled(10_000), queue="'sync-timeout'")
    yield "atomic", drain(worker, scaled(3000), queue="'atomic-nothing'")
    yield "max_attempts=1", drain(worker, scaled(1000), max_attempts="1")
    yield "one concurrency key", _one_key(worker)
    queue.configure(rate="100000000/1s")
    yield "a rate that does not bind", drain(worker, scaled(5000))
    queue.configure(max_in_flight=20, reset=True)
    yield "max_in_flight=20", drain(worker, scaled(5000))


def _one_key(worker):
    messages = [Message(body, concurrency_key="one") for body in ledger.bodies(scaled(500))]
    system.ignore_existing()
    return worker.drain(len(messages), lambda: system.QUEUES["sync"].send_batch(messages))
