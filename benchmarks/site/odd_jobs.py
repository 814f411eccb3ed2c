"""More handlers of ours. Only a worker with ODD_JOBS among its settings imports them."""

import asyncio
import time

from benchmarks.ledger import mark
from django_plaxqueue import handler


@handler("bystander")
def nothing(job):
    mark(job.body["n"])


@handler("flaky", backoff=lambda attempt: "0s")
def fail_one_in_ten(job):
    mark(job.body["n"])
    if job.attempts == 1 and job.body["n"] % 10 == 0:
        raise OSError("The first attempt fails.")


@handler("slow-sync")
def sleep(job):
    mark(job.body["n"])
    time.sleep(0.05)


@handler("webhooks")
def call_slow_server(job):
    mark(job.body["n"])
    time.sleep(0.2)


@handler("slow-async")
async def sleep_async(job):
    mark(job.body["n"])
    await asyncio.sleep(0.05)


@handler("result")
def give_result(job):
    mark(job.body["n"])
    return job.body


@handler("timeout", timeout="1m")
async def in_time(job):
    mark(job.body["n"])


@handler("batch", batch=100)
def many(jobs):
    for job in jobs:
        mark(job.body["n"])


@handler("sync-timeout", timeout="1m")
def isolated(job):
    mark(job.body["n"])


@handler("atomic", atomic=True)
def nothing_once(job):
    mark(job.body["n"])
