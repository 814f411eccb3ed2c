"""Workflows: two races against the systems that have them, and ours alone as they grow."""

import time

from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.measure import RUNS, SCALE, Worker, scaled, system
from benchmarks.processes import wait_for
from benchmarks.proxy import Proxy

ITEMS = scaled(2000)
FAN = "children" if "children" in system.WORKER else "workflows"


def five_steps(workers):
    worker = workers.get("workflows")
    _fan(worker, 10)
    ledger.reset(ITEMS)
    with worker.frozen():
        system.start_five_steps(ITEMS)
        sql("ANALYZE")
        start = time.monotonic()
    yield "five steps", ITEMS / (worker.wait_for_jobs(ITEMS) - start), "workflows/s"


def fan_in(workers):
    worker = workers.get(FAN)
    for _ in range(4):  # So that every process has connected, and knows how long a child takes.
        _fan(worker, ITEMS // 20)
    yield "2,000 children", _fan(worker, ITEMS), "children/s"


def _fan(worker, count, watch=lambda: None):
    """Children a second, from the parent's enqueue until its last step has summed their results."""
    ledger.reset(1)
    start = time.monotonic()
    system.start_fan(count)
    wait_for(lambda: worker.check() or watch() or ledger.started[0], "the sum", 120 + count / 2000, 0.02)
    rate = count / (ledger.started[0] - start)
    worker.wait_for_jobs(1)
    return rate


def many_children(workers):
    worker = workers.get(FAN)
    _fan(worker, scaled(10_000))
    for size, count in {"10,000": 10_000, "100,000": 100_000, "1M": 1_000_000}.items():
        system.clear()
        sizes = []

        def weigh(sizes=sizes):
            sizes.append(sum(worker.each(lambda process: process.memory_info().rss)) / 1e6)
            time.sleep(0.2)

        yield f"speed, {size} children", _fan(worker, scaled(count), weigh), "children/s"
        yield f"peak memory, {size} children", max(sizes), "MB"


def waiting(workers):
    count, drained = scaled(1_000_000), scaled(150_000)
    for case in ("none waiting", "1M waiting"):
        workers.close()
        if case == "1M waiting":
            system.insert_waiting(count)
        system.tidy()
        system.ignore_existing()
        with Proxy() as proxy, Worker(system.WORKER["idle"], BENCH_DATABASE=proxy.database):
            before, seconds = proxy.round_trips, 10 * min(SCALE, 1)
            time.sleep(seconds)
            yield f"idle statements, {case}", (proxy.round_trips - before) / seconds, "a second"
        worker = workers.get("sync")
        for _ in range(RUNS):
            system.ignore_existing()
            yield f"drain, {case}", worker.drain(drained, lambda: system.insert(drained)), "jobs/s"
