"""What taking turns costs, and how soon a quiet tenant's job starts behind a flood."""

import time

from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.measure import RUNS, Worker, scaled, system
from benchmarks.processes import wait_for
from benchmarks.workloads.growth import drain, send_rate
from benchmarks.workloads.options import SETTINGS
from benchmarks.workloads.shapes import ODD_JOBS
from django_plaxqueue import Message, get_queue

NOT_BINDING = {"max_in_flight": 10_000, "rate": "1000000/1s"}
NEWCOMERS = 10
NOTES = """
    INSERT INTO plaxqueue_turn (primitive_id, queue, tenant, is_task, priority, due_at)
    SELECT primitive_id, queue, tenant, is_task, priority, 'epoch' FROM plaxqueue_job
    WHERE parked AND (mod(id, %s) = 0 OR id = (SELECT max(id) FROM plaxqueue_job WHERE parked))"""


def tenants(workers):
    workers.close()
    with Worker(SETTINGS) as worker:
        for _ in range(RUNS):
            for case, rate in _rates(worker):
                yield case, rate, "jobs/s"
                system.clear()
    for _ in range(RUNS):
        yield "16 producers", send_rate(16), "jobs/s"
        system.clear()
        yield "16 producers, one tenant", send_rate(16, BENCH_TENANT="acme"), "jobs/s"
        system.clear()


def _rates(worker):
    queue, count = system.QUEUES["sync"], scaled(100_000)
    yield "plain", drain(worker, count)
    for number in (1, 100, 10_000):
        case = "1 tenant" if number == 1 else f"{number:,} tenants"
        yield case, _drain_tenants(worker, count // 2, number)
        queue.configure(tenant="*", **NOT_BINDING)
        yield f"{case} with limits", _drain_tenants(worker, count // 2, number)
    # Each has had a job, and has another that is not due.
    _drain_tenants(worker, count, count)
    queue.send_batch(Message({}, tenant=n, delay="1d") for n in range(count))
    wait_for(lambda: not sql("SELECT count(*) FROM plaxqueue_turn WHERE due_at <= now()"), "idle tenants")
    system.tidy()
    yield "plain, beside 100,000 idle tenants", drain(worker, count)


def _drain_tenants(worker, count, number):
    messages = [Message(body, tenant=body["n"] % number) for body in ledger.bodies(count)]
    system.ignore_existing()
    return worker.drain(count, lambda: system.QUEUES["sync"].send_batch(messages))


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
            with Worker(SETTINGS, **ODD_JOBS) as worker:
                ledger.reset(count + NEWCOMERS)
                with worker.frozen():
                    sql(NOTES, [size])
                    system.tidy()
                wait = max(_wait_of_newcomer(worker, name, count + n) for n in range(NEWCOMERS))
                get_queue(name).hold()
                wait_for(lambda name=name: not get_queue(name).count().in_flight, "the flood to stop")
            get_queue(name).release()
            yield f"{jobs} jobs, sent {sent}", wait * 1000, "ms"


def _wait_of_newcomer(worker, queue, n):
    sent = time.monotonic()
    get_queue(queue).send({"n": n}, tenant=f"quiet-{n}")
    wait_for(lambda: worker.check() or ledger.started[n], "the quiet tenant's job")
    return ledger.started[n] - sent
