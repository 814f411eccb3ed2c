"""Ours alone, on work that looks unlike `drain`."""

import itertools
from functools import partial

from benchmarks import ledger
from benchmarks.measure import Worker, load, per_second, scaled, system
from benchmarks.proxy import Proxy
from benchmarks.workloads.growth import drain, send_rate
from django_plaxqueue import Message

SMALL, NUMBERS = ledger.bodies(1000), itertools.count()
OPTIONS = {
    "delays and priorities": lambda n: {"delay": "5m", "priority": n % 10},
    "idempotency keys": lambda n: {"idempotency_key": n},
    "concurrency keys": lambda n: {"concurrency_key": n % 100},
}


def _send_batch(options):
    system.QUEUES["sync"].send_batch(Message(body, **options(next(NUMBERS))) for body in SMALL)


def shapes(workers):
    workers.close()
    for case, rate in _rates():
        yield case, rate, "jobs/s"
        system.clear()


def _rates():
    settings, count = system.WORKER["sync"], scaled(100_000)
    big, few = ledger.bodies(20, size=60_000), scaled(5000)
    yield "60 KB bodies, send", per_second(lambda: system.send("sync", big), len(big))
    yield "60 KB bodies, send_batch", per_second(lambda: system.send_batch("sync", big), len(big))
    for name, options in OPTIONS.items():
        yield f"{name}, send_batch", per_second(partial(_send_batch, options), len(SMALL))
    yield "1 producer, send", send_rate(1)
    yield "16 producers, send", send_rate(16)
    with Worker(settings | system.ODD_JOBS) as worker:
        yield "plain, drain", drain(worker, count)
        yield "60 KB bodies, drain", worker.drain(few, lambda: load("sync", few, size=60_000))
        yield "201 priorities, drain", drain(worker, count, priority="n % 201 - 100")
        yield "10% fail once, drain", drain(worker, scaled(30_000), queue="'flaky'")
        for queue in ("result", "timeout", "batch"):
            yield f"handler with a {queue}, drain", drain(worker, count, queue=f"'{queue}'")
    with Worker(settings, BENCH_QUEUES="1000") as worker:
        yield "1,000 queues, drain", drain(worker, count, queue="'queue-' || n % 1000")
    with Worker({"concurrency": 100} | system.ODD_JOBS) as worker:
        for kind in ("sync", "async"):
            case = f"50 ms {kind} jobs at concurrency 100, drain (limit: 2,000)"
            yield case, drain(worker, scaled(4000), queue=f"'slow-{kind}'")
    with Proxy(delay=0.001) as proxy:
        yield "1 ms of network delay, send (limit: 1,000)", send_rate(1, BENCH_DATABASE=proxy.database)
        with Worker(settings, BENCH_DATABASE=proxy.database) as worker:
            yield "1 ms of network delay, drain", drain(worker, count)
