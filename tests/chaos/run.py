"""One chaos run, from an empty server to its ledger."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from random import Random

from django.db import connection

from django_plaxqueue import get_queue
from django_plaxqueue.models import Job
from tests.chaos import workflows
from tests.chaos.faults import LEASE, OUTAGES, Faults
from tests.chaos.ledger import METERED, NARROW, PLACES, RATE, TABLES, WINDOW, Ledger
from tests.chaos.producers import QUEUES, Producer
from tests.waiting import wait_until
from tests.worker.jobs import sql

PRODUCERS = 2
#: Each fault happens once for so many jobs, and at least once.
JOBS_PER_ROUND = 50_000
#: Each fault strikes at some point while a share of the jobs is being sent, which takes this long.
SHARE_SECONDS = 1.0


def run(cluster, proxy, fleet, *, jobs, seed, faults, patch):
    started, random, ledger = time.monotonic(), Random(seed), Ledger()
    fleet.migrate()
    sql(TABLES)
    sql(workflows.TABLE)
    flows = workflows.Workflows()
    for queue in map(get_queue, QUEUES):
        queue.configure(tenant=NARROW, max_in_flight=PLACES)
        queue.configure(tenant=METERED, rate=f"{RATE}/{WINDOW}s")
    *producers, baiter = (
        Producer(count(n, PRODUCERS + 1), ledger, Random(random.random())) for n in range(1, PRODUCERS + 2)
    )
    rounds = max(1, jobs // JOBS_PER_ROUND)
    script = [name for _ in range(rounds) for name in random.sample(faults, len(faults))]
    parts = len(script) * PRODUCERS
    shares = iter([jobs // parts + (part < jobs % parts) for part in range(parts)])
    trouble = Faults(cluster, proxy, fleet, random, baiter, patch)

    with ThreadPoolExecutor(PRODUCERS + 1) as pool:
        for name in script:
            sending = [pool.submit(each.send, next(shares), SHARE_SECONDS) for each in producers]
            started_now = jobs // workflows.JOBS_PER_WORKFLOW // len(script) + 1
            sending.append(pool.submit(flows.send, started_now, SHARE_SECONDS))
            time.sleep(random.uniform(0.2, 0.8) * SHARE_SECONDS)
            print(f"{time.monotonic() - started:6.1f}s  {name.replace('_', ' ')}", flush=True)
            struck = time.monotonic()
            connection.close()
            getattr(trouble, name)()
            if name in OUTAGES:
                ledger.outages.append((struck, time.monotonic() + LEASE / 2))
            for each in sending:
                each.result()

    connection.close()
    wait_while_progressing()
    for worker in trouble.workers:
        wait_until(lambda worker=worker: "started" in worker.log)
        worker.terminate()
    if any(codes := [worker.wait(60) for worker in trouble.workers]):
        raise RuntimeError(f"The workers exited with {codes}.")
    print(f"{time.monotonic() - started:6.1f}s  the workers have stopped")
    flows.complete()
    return completed(ledger, fleet.journal), flows


def wait_while_progressing():
    """Wait for the queues to empty. Jobs that stay put for a minute will be counted as lost."""
    unfinished = Job.objects.filter(status__in=["ready", "leased"]).count
    with suppress(AssertionError):
        while left := unfinished():
            time.sleep(0.5)
            wait_until(lambda left=left: unfinished() < left, 60)


def completed(ledger, journal):
    ledger.runs = [(entry.claimed, entry.n, entry.receipt) for entry in journal.find("run")]
    left = {entry.receipt: entry for entry in journal.find("left")}
    ledger.finished = {receipt for receipt, entry in left.items() if entry.finished}
    ledger.keyed_runs = [
        (entry.key, entry.at, left[entry.receipt].at, entry.n)
        for entry in journal.find("run")
        if entry.key and entry.receipt in left
    ]
    ledger.narrow_runs = [
        (entry.queue, entry.at, left[entry.receipt].at, entry.n)
        for entry in journal.find("run", tenant=NARROW)
        if entry.receipt in left
    ]
    ledger.metered_runs = [
        (entry.queue, entry.claimed, entry.n) for entry in journal.find("run", tenant=METERED)
    ]
    ledger.unfinished = set(Job.objects.filter(completed_at=None).values_list("body__n", flat=True))
    ledger.writes = sql("SELECT n, receipt FROM ledger_write")
    ledger.acks = [(entry.n, entry.receipt) for entry in journal.find("acked")]
    for body, result in Job.objects.filter(status="done", body__has_key="n").values_list("body", "result"):
        ledger.done.add(body["n"])
        if result:
            ledger.acks.append((body["n"], result))
    return ledger
