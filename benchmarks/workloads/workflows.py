"""Workflows: two races against the systems that have them, and ours alone as they grow."""

import time

from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.measure import RUNS, scaled, system
from benchmarks.processes import wait_for
from benchmarks.site.shapes import SHAPES
from benchmarks.systems import IN_FLIGHT, RATE
from django_plaxqueue import get_queue

ITEMS = scaled(2000)
FAN = "children" if "children" in system.WORKER else "workflows"


def five_steps(workers):
    worker = workers.get("workflows")
    _fan(worker, 10)
    yield "five steps", _five_steps(worker), "workflows/s"


def _five_steps(worker):
    ledger.reset(ITEMS)
    with worker.frozen():
        system.start_five_steps(ITEMS)
        sql("ANALYZE")
        start = time.monotonic()
    return ITEMS / (worker.wait_for_jobs(ITEMS) - start)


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


def limited_workflows(workers):
    worker, queue = workers.get("workflows"), get_queue("default")
    _fan(worker, 10)
    for _ in range(RUNS):
        for kind in ("plain", IN_FLIGHT, RATE):
            system.clear()
            queue.configure(reset=True, **SHAPES[kind].limits)
            yield kind, _five_steps(worker), "workflows/s"
