"""The handlers of the chaos run. Each notes its deliveries, and the one whose outcome was accepted."""

import time

from django.db import connection

from django_plaxqueue import handler
from django_plaxqueue.errors import ReceiptMismatch
from tests.worker.site.probes import journal


def begin(job):
    """Note a delivery. It is known by its receipt, and ordered by the database's clock."""
    journal.note("run", n=job.body["n"], receipt=job.receipt, claimed=job.data.started_at.timestamp())
    if job.body.get("bait"):
        journal.wait_at(f"bait-{job.body['n']}")
    if job.body["n"] % 200 == 0:
        time.sleep(0.05)


def sometimes_fail(job):
    if job.body["n"] % 101 == 0 and job.attempts == 1 and not job.body.get("bait"):
        raise ValueError("A planned failure")


def soon(attempt):
    return "100ms"


@handler("plain", backoff=soon)
def plain(job):
    begin(job)
    sometimes_fail(job)
    return job.receipt


@handler("async", backoff=soon)
async def awaiting(job):
    return plain(job)


@handler("atomic", atomic=True, backoff=soon)
def atomic(job):
    begin(job)
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger_write VALUES (%s, %s)", [job.body["n"], job.receipt])
    sometimes_fail(job)


@handler("manual", backoff=soon)
def manual(job):
    begin(job)
    try:
        job.ack()
    except ReceiptMismatch:
        journal.note("refused", n=job.body["n"])
    else:
        journal.note("acked", n=job.body["n"], receipt=job.receipt)
