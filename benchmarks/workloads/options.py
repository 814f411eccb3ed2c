"""What each ordinary option costs, beside a plain drain: one process, concurrency 8 and no-op jobs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from decimal import Decimal
from functools import partial
from uuid import uuid4

from django.db import connection
from django.db.transaction import atomic

import django_plaxqueue as package
from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.measure import RUNS, SCALE, Worker, load, scaled, system
from benchmarks.processes import wait_for
from benchmarks.site import task_shapes as tasks
from benchmarks.site.shapes import TENANTS, Shape
from benchmarks.site.tasks import nothing
from benchmarks.systems import IN_FLIGHT, ONE_KEY, RATE, TIMEOUT

SETTINGS = {"processes": 1, "concurrency": 8} | system.ODD_JOBS
WITH_TASKS = SETTINGS | {"imports": [*SETTINGS["imports"], tasks.__name__]}
PLAIN = 60_000
#: How many jobs each has: as many as take the plain drain's time, at about its target.
OPTIONS = {
    RATE: 30_000,
    TIMEOUT: 25_000,
    IN_FLIGHT: 9000,
    "atomic": 6000,
    "max_attempts=1": 3600,
    ONE_KEY: 600,
}
TASK_SHAPES = dict.fromkeys(
    ("jobs with expires", "untyped tasks", "typed tasks", "tasks with on_dead"), 40_000
)
TENANT_SHAPES = {f"{name}{more}": 20_000 for name in TENANTS for more in ("", " with limits")}
PAIR = dict.fromkeys(("1,000 keys", "100 tenants with keys"), 20_000)
TASKS = {
    "untyped tasks": (nothing, lambda body: body),
    "typed tasks": (tasks.typed, lambda body: (body["n"], uuid4(), Decimal("9.90"))),
    "tasks with on_dead": (tasks.with_on_dead, lambda body: body),
}


def options(workers):
    workers.close()
    with Worker(SETTINGS) as worker:
        before = worker.megabytes(), len(worker.each(lambda process: process))
        _start_isolated(worker)
        started = len(worker.each(lambda process: process)) - before[1]
        yield "memory of an isolated process", (worker.megabytes() - before[0]) / started, "MB"
        for _ in range(RUNS):
            yield from _rates(worker, OPTIONS)
            system.clear()
            with worker.frozen():
                yield "drain()", _drain_here(scaled(5000)), "jobs/s"
                yield "the limit: a transaction for each job, on 8 threads", _bare(8, atomic), "jobs/s"
                yield "the limit: a commit for each job, one at a time", _bare(1, nullcontext), "jobs/s"
    with Worker(SETTINGS, BENCH_PLAXQUEUE=json.dumps({"NOTIFY": False})) as worker:
        for _ in range(RUNS):
            yield f"{ONE_KEY}, NOTIFY off", _rate(worker, ONE_KEY, OPTIONS[ONE_KEY]), "jobs/s"


def task_shapes(workers):
    return _compare(workers, WITH_TASKS, TASK_SHAPES)


def tenants(workers):
    return _compare(workers, SETTINGS, TENANT_SHAPES | PAIR)


def fair_share(workers):
    """The rate of a plain queue, while another queue of the same worker has a backlog of each shape."""
    workers.close()
    shapes = {"plain": 20_000} | OPTIONS | TENANT_SHAPES | dict.fromkeys(TASK_SHAPES, 20_000)
    with Worker(WITH_TASKS) as worker:
        _start_isolated(worker)
        for _ in range(RUNS):
            for shape, count in shapes.items():
                yield f"beside {shape}", _rate_beside(worker, shape, scaled(count)), "jobs/s"


def stop(*queues):
    """Hold the queues, and wait until none of their jobs is running."""
    for name in queues:
        package.get_queue(name).hold()
    wait_for(lambda: not sql("SELECT true FROM plaxqueue_job WHERE status = 'leased' LIMIT 1"), "jobs to end")


def _start_isolated(worker):
    _rate(worker, TIMEOUT, 1000)
    worker.wait_until_quiet()


def _compare(workers, settings, shapes):
    workers.close()
    with Worker(settings) as worker:
        for _ in range(RUNS):
            yield from _rates(worker, shapes)


def _rates(worker, shapes):
    for shape, count in ({"plain": PLAIN} | shapes).items():
        yield shape, _rate(worker, shape, count), "jobs/s"


def _rate(worker, shape, count):
    system.clear()
    return worker.drain(scaled(count), partial(_fill, shape, scaled(count)))


def _fill(shape, count):
    if shape in TASKS:
        task, to_call = TASKS[shape]
        package.enqueue_many(task, map(to_call, ledger.bodies(count)))
    else:
        load(shape, count)


def _rate_beside(worker, shape, count):
    """Counted from the first start while both queues have jobs, for half a second at most."""
    plain, seconds = scaled(20_000), 0.5 * min(SCALE, 1)
    system.clear()
    ledger.reset(count + plain)
    with worker.frozen():
        _fill(shape, count)
        Shape(queue="bystander").send(ledger.bodies(plain, start=count))
        sql("ANALYZE plaxqueue_job")
    theirs, ours = ledger.started[:count], ledger.started[count : count + plain]
    wait_for(lambda: worker.check() or (any(theirs[:100]) and any(ours[:100])), "both queues to start")
    time.sleep(seconds)
    stop("bystander", "sync", "sync-timeout", "atomic", "default")
    start = min(filter(None, ledger.started[: count + plain]))
    end = min(start + seconds, *(max(each) for each in (theirs, ours) if all(each)), time.monotonic())
    return sum(0 < at <= end for at in ours) / (end - start)


def _drain_here(count):
    load("plain", count)
    sql("ANALYZE plaxqueue_job")
    start = time.monotonic()
    if (done := package.drain("sync", limit=None).done) != count:
        raise RuntimeError(f"drain() ran {done} of {count} jobs.")
    return count / (time.monotonic() - start)


def _bare(threads, block):
    """With no worker: one UPDATE that marks a job done in each `block()`, through Django's cursor."""
    count = scaled(2000 + 500 * threads)
    system.insert(count)
    ids = iter(sql("SELECT array_agg(id) FROM plaxqueue_job WHERE status = 'ready'"))
    ack = "UPDATE plaxqueue_job SET status = 'done', completed_at = now() WHERE id = %s"

    def settle(_):
        for id in ids:
            with block(), connection.cursor() as cursor:
                cursor.execute(ack, [id])
        connection.close()

    start = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(settle, range(threads)))
    return count / (time.monotonic() - start)
