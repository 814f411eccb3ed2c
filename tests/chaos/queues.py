"""The handlers of the chaos run. Each notes its deliveries, and how far each of them got."""

import os
import time
from contextlib import contextmanager

from django.db import connection

from django_plaxqueue import handler
from django_plaxqueue.errors import ReceiptMismatch
from tests.chaos import workflows  # noqa: F401  (it declares a handler)
from tests.chaos.ledger import NARROW
from tests.worker.site.probes import journal


@contextmanager
def noted(job):
    """Note a delivery. It is known by its receipt, and ordered by the database's clock."""
    n, record = job.body["n"], job.data
    key = record.concurrency_key and f"{job.queue} {record.concurrency_key}"
    claimed = record.started_at.timestamp()
    journal.note(
        "run", n=n, receipt=job.receipt, claimed=claimed, key=key, queue=job.queue, tenant=job.tenant
    )
    finished = False
    try:
        if gate := job.body.get("waits_at"):
            journal.wait_at(gate)
        if n % 200 == 0 or key:
            time.sleep(0.05 if n % 200 == 0 else 0.005)
        if job.tenant == NARROW:
            time.sleep(0.02)
        yield
        finished = True
    finally:
        journal.note("left", n=n, receipt=job.receipt, finished=finished)


def is_first_delivery(job):
    return job.data.run_at == job.data.created_at


def sometimes_fail(job):
    if job.body["n"] % 101 == 0 and job.attempts == 1 and len(job.body) == 1:
        raise ValueError("A planned failure")


def soon(attempt):
    return "100ms"


@handler("plain", backoff=soon)
def plain(job):
    with noted(job):
        sometimes_fail(job)
    return job.receipt


@handler("async", backoff=soon)
async def awaiting(job):
    return plain(job)


@handler("atomic", atomic=True, backoff=soon)
def atomic(job):
    with noted(job):
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO ledger_write VALUES (%s, %s)", [job.body["n"], job.receipt])
        sometimes_fail(job)


@handler("manual", backoff=soon)
def manual(job):
    with noted(job):
        snoozes = job.body["n"] % 7 == 0 and len(job.body) == 1 and is_first_delivery(job)
    try:
        if snoozes:
            return job.snooze("0s")
        job.ack()
    except ReceiptMismatch:
        journal.note("refused", n=job.body["n"])
    else:
        journal.note("acked", n=job.body["n"], receipt=job.receipt)


@handler("timed", timeout="500ms", backoff=soon)
def timed(job):
    with noted(job):
        if job.body.get("hangs") and job.attempts == 1:
            time.sleep(600)


@handler("bystander", lease="10m")
def bystander(job):
    plain(job)


@handler("doomed")
def doomed(job):
    with noted(job):
        if not journal.is_open(job.meta["receiver_waits_at"]):
            raise ValueError("A planned death")


@handler("treacherous", backoff=soon)
def treacherous(job):
    """It snoozes until it comes back to a process that it has been in, and kills that process."""
    n = job.body["n"]
    with noted(job):
        crashed = journal.is_open(f"crashed-{n}")
        if not crashed and journal.is_open(f"visited-{n}-{os.getpid()}"):
            journal.open(f"crashed-{n}")
            os._exit(9)
    if not crashed:
        journal.open(f"visited-{n}-{os.getpid()}")
        job.snooze("0s")
