"""What a tenant costs its senders, and how soon a quiet tenant's job starts behind a flood."""

import time

from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.measure import RUNS, Worker, scaled, system
from benchmarks.processes import wait_for
from benchmarks.workloads.growth import send_rate
from benchmarks.workloads.options import SETTINGS, stop
from django_plaxqueue import get_queue

NEWCOMERS = 10
NOTES = """
    INSERT INTO plaxqueue_turn (primitive_id, queue, tenant, is_task, priority, due_at)
    SELECT primitive_id, queue, tenant, is_task, priority, 'epoch' FROM plaxqueue_job
    WHERE parked AND (mod(id, %s) = 0 OR id = (SELECT max(id) FROM plaxqueue_job WHERE parked))"""


def tenant_producers(workers):
    workers.close()
    for _ in range(RUNS):
        for case, tenant in (("no tenant", ""), ("one tenant", "acme")):
            yield case, send_rate(16, BENCH_TENANT=tenant), "jobs/s"
            system.clear()


def quiet_tenant(workers):
    """The flood is loaded by SQL, with the notes that sends of each size would have left."""
    workers.close()
    count = scaled(1_000_000)
    for name, jobs in (("webhooks", "200 ms"), ("sync", "quick")):
        system.clear()
        system.insert(count, tenant="'flood'", parked="true", parked_for="'tenant'", queue=f"'{name}'")
        for sent, size in (("in batches", 10_000), ("singly", 1)):
            sql("TRUNCATE plaxqueue_turn")  # With no turn, the flood waits until the worker is up.
            system.ignore_existing()
            with Worker(SETTINGS) as worker:
                ledger.reset(count + NEWCOMERS)
                with worker.frozen():
                    sql(NOTES, [size])
                    system.tidy()
                wait = max(_wait_of_newcomer(worker, name, count + n) for n in range(NEWCOMERS))
                stop(name)
            get_queue(name).release()
            yield f"{jobs} jobs, sent {sent}", wait * 1000, "ms"


def _wait_of_newcomer(worker, queue, n):
    sent = time.monotonic()
    get_queue(queue).send({"n": n}, tenant=f"quiet-{n}")
    wait_for(lambda: worker.check() or ledger.started[n], "the quiet tenant's job")
    return ledger.started[n] - sent
