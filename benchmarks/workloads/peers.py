"""The workloads that every system runs."""

import random
import statistics
import time

from django.db import connection

from benchmarks import ledger, systems
from benchmarks.database import sql, truncate
from benchmarks.measure import SCALE, Worker, growth, load, per_second, scaled, system
from benchmarks.processes import Processes, wait_for
from benchmarks.proxy import Proxy

OURS = systems.name() == systems.OURS


def _drain(workers, kind, seconds=2):
    count = scaled(system.RATES[kind] * seconds)
    worker = workers.get(kind)
    system.clear()
    truncate("bench_row")
    rate = worker.drain(count, lambda: load(kind, count))
    if kind == "orm":  # huey records no outcome, so its last jobs may still be running.
        wait_for(lambda: sql("SELECT count(DISTINCT n) FROM bench_row") == count, "each job's row", 5)
    return rate, count


def drain(workers):
    for kind in ("sync", "async"):
        if kind not in system.RATES:
            continue
        log = sql("SELECT pg_current_wal_lsn()")
        rate, count = _drain(workers, kind)
        yield kind, rate, "jobs/s"
        if OURS and kind == "sync":
            yield "WAL for each job", float(sql("SELECT pg_current_wal_lsn() - %s", [log])) / count, "bytes"
            yield "disk for each job", system.disk_bytes() / count, "bytes"


def drain_tasks(workers):
    # The other Tasks backends have no second way in: their `drain` is this workload.
    if OURS:
        yield "sync", _drain(workers, "task")[0], "jobs/s"
        yield "async", _drain(workers, "async-task")[0], "jobs/s"


def orm(workers):
    yield "insert", _drain(workers, "orm")[0], "jobs/s"
    if OURS:
        settings, last = system.WORKER["orm"], lambda: sql("SELECT max(id) FROM bench_row")
        inserter, first = ["-m", "benchmarks.inserters", str(settings["concurrency"])], last()
        with Processes([inserter] * settings["processes"]) as inserters:
            wait_for(lambda: inserters.check() or last() > first + scaled(3000), "the inserts")
            yield "the same inserts with no queue", growth(last), "jobs/s"


def features(workers):
    for kind in systems.FEATURES:
        if kind in system.RATES:
            _drain(workers, kind, seconds=0.1)  # So that processes and connections made on demand exist.
            workers.get(kind).wait_until_quiet()
            yield kind, _drain(workers, kind, seconds=1)[0], "jobs/s"


def send(workers):
    workers.close()
    bodies = ledger.bodies(50)

    def sends():
        system.send("sync", bodies)

    def bare_inserts():
        for body in bodies:
            with connection.cursor() as cursor:
                cursor.execute("INSERT INTO bench_row (n, pad) VALUES (%(n)s, %(pad)s)", body)

    for prefix, step in [("", sends), ("bare INSERT, ", bare_inserts)][: 1 + OURS]:
        yield f"{prefix}autocommit", per_second(step, len(bodies)), "jobs/s"
        if hasattr(system, "atomic"):
            with system.atomic():
                rate = per_second(step, len(bodies))
            yield f"{prefix}in a transaction", rate, "jobs/s"


def bulk(workers):
    workers.close()
    if hasattr(system, "send_batch"):
        bodies = ledger.bodies(1000)
        yield "1,000 at a time", per_second(lambda: system.send_batch("sync", bodies), 1000), "jobs/s"


def latency(workers):
    worker = workers.get("idle")
    count, warm_up, gaps = scaled(100), 3, random.Random(0)
    ledger.reset(warm_up + count)
    sent = []
    for body in ledger.bodies(warm_up + count):
        time.sleep(gaps.uniform(0.025, 0.035))
        sent.append(time.monotonic())
        system.send("sync", [body])
    worker.wait_for_jobs(len(sent))
    waits = [(ledger.started[n] - sent[n]) * 1000 for n in range(warm_up, len(sent))]
    percentiles = statistics.quantiles(waits, n=100, method="inclusive")
    yield "p50", percentiles[49], "ms"
    yield "p99", percentiles[98], "ms"


def footprint(workers):
    workers.close()
    seconds = (10 if OURS else 3) * min(SCALE, 1)
    with (
        Proxy() as proxy,
        Worker(system.WORKER["idle"], BENCH_DATABASE=proxy.database, BENCH_QUEUES="100") as worker,
    ):
        before = proxy.round_trips
        time.sleep(seconds)
        yield "statements", (proxy.round_trips - before) / seconds, "a second"
        yield "connections", len(proxy.clients), "connections"
        yield "memory", worker.megabytes(), "MB"
    if OURS:
        yield from _our_memory(workers)


def _our_memory(workers):
    plain = "import django, signal; django.setup(); django.db.connection.connect(); signal.pause()"
    with Processes([["-c", plain]], BENCH_SYSTEM="none") as process:
        process.wait_until_quiet()
        yield "memory of plain Django", process.megabytes(), "MB"
    worker = workers.get("idle")
    for case, count in (("memory after 100,000 jobs", 100_000), ("memory after 1M jobs", 900_000)):
        count = scaled(count)
        worker.drain(count, lambda count=count: system.insert(count))
        yield case, worker.megabytes(), "MB"
