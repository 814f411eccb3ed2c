"""Ours alone, as the work grows. Each workload measures its own baseline."""

import json
import math
import os
import statistics
import time
import tracemalloc
import uuid
from functools import partial
from itertools import product

from benchmarks import ledger
from benchmarks.database import connect, sql, upkeep_seconds
from benchmarks.measure import RUNS, SCALE, Worker, growth, milliseconds, scaled, system
from benchmarks.processes import Processes, wait_for
from django_plaxqueue import Message, get_primitive, get_queue
from django_plaxqueue.store.queries.filters import NEVER
from django_plaxqueue.values.scalars import STATUSES

DRAIN = scaled(150_000)


def drain(worker, count=DRAIN, **columns):
    system.ignore_existing()
    return worker.drain(count, lambda: system.insert(count, **columns))


def pinned(workers):
    worker, count = workers.get("sync"), scaled(200_000)
    for _ in range(RUNS):
        system.clear()
        yield "no old transaction", drain(worker, count), "jobs/s"
        system.clear()
        with connect() as old:
            old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
            yield "old transaction open", drain(worker, count), "jobs/s"


def keys(workers):
    worker, count = workers.get("sync"), scaled(100_000)
    queue = system.QUEUES["sync"]

    def spread():
        queue.send_batch(Message(body, concurrency_key=body["n"] % (count // 10)) for body in bodies)

    def spread_behind_one_key():
        queue.send_batch(Message(body, concurrency_key="one") for body in ledger.bodies(count, start=count))
        system.ignore_existing()
        spread()

    bodies = ledger.bodies(count)
    for _ in range(RUNS):
        system.clear()
        yield "no keys", drain(worker, count), "jobs/s"
        for case, fill in (
            ("10,000 keys", spread),
            ("10,000 keys, beside one long key", spread_behind_one_key),
        ):
            system.clear()
            yield case, worker.drain(count, fill), "jobs/s"


def send_rate(processes, **environment):
    """Single sends a second from that many processes, once all are under way."""
    first = system.last_id()
    with Processes([["-m", "benchmarks.producers", str(processes)]], **environment) as senders:
        wait_for(lambda: senders.check() or system.last_id() > first + 50 * processes, "the producers")
        return growth(system.last_id)


def producers(workers):
    workers.close()
    for _ in range(RUNS):
        for case, notify in (("NOTIFY on", True), ("NOTIFY off", False)):
            settings = json.dumps({"NOTIFY": notify})
            system.clear()
            with Worker(system.WORKER["idle"], BENCH_PLAXQUEUE=settings):
                rate = send_rate(16, BENCH_PLAXQUEUE=settings)
                wait_for(lambda: not system.busy(), "every job to be settled")
            yield case, rate, "jobs/s"


def backlog(workers):
    for _ in range(RUNS):
        system.clear()
        yield "empty table", drain(workers.get("sync")), "jobs/s"
    workers.close()
    system.insert_finished(scaled(5_000_000), "done")
    system.insert(scaled(1_000_000), run_at="now() + interval '1 day' + n * interval '1 s'")
    system.insert(scaled(1_000_000), queue="'unserved'")
    system.tidy()
    system.ignore_existing()
    for _ in range(RUNS):
        yield "7M other jobs", drain(workers.get("sync")), "jobs/s"


def listing(workers):
    """Each of two queues has a full page of every status. The jobs that wait behind keys came first."""
    workers.close()
    queues = {"this queue": "crowded", "another queue": "quiet"}
    for size, count in (("10,000", scaled(10_000)), ("1M", scaled(1_000_000))):
        system.clear()
        system.insert(count, queue="'crowded'", parked="true", concurrency_key="n % 10000", priority="n % 3")
        for name in queues.values():
            system.insert(60, queue=f"'{name}'")
            system.insert(60, queue=f"'{name}'", status="'leased'", lease_until="now() + interval '1 day'")
            system.insert(60, queue=f"'{name}'", run_at=NEVER, waiting_for="'nap'")
            system.insert_finished(60, "done", queue=f"'{name}'")
            system.insert_finished(60, "dead", queue=f"'{name}'")
        system.tidy()
        for _ in range(RUNS):
            for (where, name), status in product(queues.items(), (None, *STATUSES, "waiting")):
                taken = milliseconds(partial(get_queue(name).jobs, status))
                yield f"{status or 'any status'} beside keys in {where}, {size} jobs", taken, "ms"


def lifecycle(workers):
    workers.close()
    count = scaled(1_000_000)
    system.insert_finished(count, "dead")
    primitive, queue = get_primitive("default"), system.QUEUES["sync"]
    columns = "queue, status, body, attempts, last_error, error_type, run_at, created_at, completed_at"
    copy = f"(primitive_id, {columns}) SELECT '{uuid.uuid4()}', {columns} FROM plaxqueue_job"
    sql("CREATE TABLE bench_copy (LIKE plaxqueue_job)")
    peak = 0

    def compare(name, call, statement):
        nonlocal peak
        system.tidy()
        with connect() as connection, connection.transaction(force_rollback=True):
            start = time.monotonic()
            rows = connection.execute(statement).rowcount
            yield f"{name}, bare statement", time.monotonic() - start, "s"
        system.tidy()
        tracemalloc.start()
        start = time.monotonic()
        call()
        yield f"{name}, client", time.monotonic() - start, "s"
        peak = max(peak, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        if rows != count:
            raise RuntimeError(f"Before the {name} there were {rows} jobs, not {count}.")

    yield from compare(
        "snapshot", lambda: primitive.snapshot("all"), "INSERT INTO bench_copy TABLE plaxqueue_job"
    )
    yield from compare(
        "restore",
        lambda: primitive.restore("all"),
        f"WITH gone AS (DELETE FROM plaxqueue_job) INSERT INTO plaxqueue_job {copy}",
    )
    yield from compare("fork", lambda: primitive.fork("copy"), f"INSERT INTO plaxqueue_job {copy}")
    yield from compare(
        "replay",
        lambda: queue.select("dead").requeue(),
        f"""UPDATE plaxqueue_job SET status = 'ready', attempts = 0, run_at = now(), completed_at = NULL
            WHERE primitive_id = '{primitive.id}'""",
    )
    forked = get_primitive("copy").queue("sync")
    yield from compare(
        "purge", lambda: forked.purge("dead"), "DELETE FROM plaxqueue_job WHERE status = 'dead'"
    )
    if queue.count().visible != count or sql("SELECT count(*) FROM plaxqueue_job") != count:
        raise RuntimeError("The replay or the purge missed jobs.")
    yield "growth of Python's memory", peak / 1e6, "MB"


def soak(workers):
    """Sends cost about half as much as the work, so this keeps the cores three-quarters full."""
    rate = statistics.median(drain(workers.get("sync")) for _ in range(RUNS)) / 2
    yield "rate asked for", rate, "jobs/s"
    yield from flat_out(workers, rate)


def flat_out(workers, rate=math.inf):
    """Send as fast as the worker keeps up, or at a rate, with at most 20 batches waiting."""
    workers.close()
    system.clear()
    tenth, size = 60 * SCALE, 1000
    keep = f"{tenth / 6:g}s"
    batches = [ledger.bodies(size, start) for start in range(0, 20 * size, size)]
    with Worker(
        system.WORKER["sync"], BENCH_PLAXQUEUE=json.dumps({"RETENTION": {"done": keep, "audit": keep}})
    ) as worker:
        ledger.reset(len(batches) * size)
        sent = 0
        for period in range(1, 11):
            start, before, upkeep = time.monotonic(), sent, upkeep_seconds()
            while (elapsed := time.monotonic() - start) < tenth or sent < len(batches):
                place = sent % len(batches)
                slots = ledger.started[place * size : (place + 1) * size]
                if sent >= len(batches):
                    wait_for(lambda slots=slots: worker.check() or all(slots), "a batch to run")
                    slots.cast("B")[:] = bytes(slots.nbytes)
                system.send_batch("sync", batches[place])
                sent += 1
                time.sleep(max(0, start + (sent - before) * size / rate - time.monotonic()))
            name = {1: "first tenth", 10: "last tenth"}.get(period, f"tenth {period}")
            yield name, (sent - before) * size / elapsed, "jobs/s"
            share = (upkeep_seconds() - upkeep) / elapsed / os.cpu_count()
            yield f"{name}, the server's upkeep", 100 * share, "% of the cores"
            name = {5: "size halfway", 10: "size at the end"}.get(period, f"size after tenth {period}")
            yield name, system.disk_bytes() / 1e6, "MB"
        worker.wait_for_jobs(len(batches) * size)
        yield "jobs sent", sent * size, "jobs"
        yield "jobs left in the table", sql("SELECT count(*) FROM plaxqueue_job"), "jobs"
