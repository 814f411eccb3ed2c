"""A plain drain and an idle worker, beside many things that have nothing to do yet."""

import time

from benchmarks.database import sql
from benchmarks.measure import RUNS, SCALE, Worker, load, scaled, system
from benchmarks.processes import wait_for
from benchmarks.proxy import Proxy
from benchmarks.workloads.growth import drain
from django_plaxqueue import Message


def waiting(workers):
    crowds = {
        "nothing": lambda: None,
        "1M waiting workflows": lambda: system.insert_waiting(scaled(1_000_000)),
        "100,000 saved schedules": lambda: system.insert_schedules(scaled(100_000)),
        "100,000 idle tenants": lambda: _add_idle_tenants(workers.get("sync"), scaled(100_000)),
    }
    for case, fill in crowds.items():
        workers.close()
        system.clear()
        fill()
        workers.close()
        system.tidy()
        system.ignore_existing()
        with Proxy() as proxy, Worker(system.WORKER["idle"], BENCH_DATABASE=proxy.database):
            before, seconds = proxy.round_trips, 10 * min(SCALE, 1)
            time.sleep(seconds)
            yield f"idle statements, {case}", (proxy.round_trips - before) / seconds, "a second"
        for _ in range(RUNS):
            yield f"drain, {case}", drain(workers.get("sync"), scaled(100_000)), "jobs/s"


def _add_idle_tenants(worker, count):
    """Each has had a job, and has another that is not due."""
    worker.drain(count, lambda: load("a tenant for each job", count))
    system.QUEUES["sync"].send_batch(Message({}, tenant=n, delay="1d") for n in range(count))
    wait_for(lambda: not sql("SELECT count(*) FROM plaxqueue_turn WHERE due_at <= now()"), "idle tenants")
