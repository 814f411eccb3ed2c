"""More handlers of ours, which only the worker of the `shapes` workload imports."""

import asyncio
import time

from benchmarks.ledger import mark
from django_plaxqueue import handler


@handler("flaky", backoff=lambda attempt: "0s")
def fail_one_in_ten(job):
    mark(job.body["n"])
    if job.attempts == 1 and job.body["n"] % 10 == 0:
        raise OSError("The first attempt fails.")


@handler("slow-sync")
def sleep(job):
    mark(job.body["n"])
    time.sleep(0.05)


@handler("slow-async")
async def sleep_async(job):
    mark(job.body["n"])
    await asyncio.sleep(0.05)
