"""The site's handlers, tasks and schedules. Each run is noted in the journal."""

import asyncio
import os
import time
from contextlib import contextmanager

import django
from django.db import connection

from django_plaxqueue import __version__, current_job, handler, schedule, task_options
from tests.upgrade.ledger import TICK
from tests.worker.journal import Journal

if django.VERSION < (6, 0):
    from django_tasks import task
else:
    from django.tasks import task

journal = Journal(os.environ["TEST_JOURNAL"])


@contextmanager
def noted(job, name):
    start = time.monotonic()
    try:
        yield
    finally:
        journal.note(
            "run",
            name=name,
            queue=job.queue,
            version=__version__,
            start=start,
            claimed=job.data.started_at.timestamp(),
            key=job.data.concurrency_key,
            id=job.id,
        )


def write(name):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger_write VALUES (%s)", [name])


def fail_once(job):
    if job.attempts == 1:
        raise OSError("A planned failure")


def soon(attempt):
    return "50ms"


@handler("plain")
def plain(job):
    with noted(job, job.body):
        job.progress(1, 2, "half")
    return job.body


@handler("async")
async def awaiting(job):
    with noted(job, job.body):
        await asyncio.sleep(0)


@handler("batches", batch=10)
def batches(jobs):
    for job in jobs:
        with noted(job, job.body):
            pass


@handler("archived", on_success="archive")
def archived(job):
    plain(job)


def slow(job):
    """Long enough that runs would overlap if nothing kept them apart."""
    with noted(job, job.body):
        time.sleep(0.02)


for name in ("keyed", "narrow", "metered"):
    handler(name)(slow)


@handler("atomic", atomic=True, backoff=soon)
def atomic(job):
    with noted(job, job.body):
        write(job.body)
        fail_once(job)


@handler("failing", backoff=soon)
def failing(job):
    with noted(job, job.body):
        fail_once(job)


@handler("snoozing")
def snoozing(job):
    with noted(job, job.body):
        if job.data.run_at == job.data.created_at:
            job.snooze("50ms")


@handler("timed", timeout="100ms")
async def timed(job):
    with noted(job, job.body):
        await asyncio.sleep(600)


@handler("endless", lease="2s")
async def endless(job):
    with noted(job, job.body):
        await asyncio.sleep(600)


@handler("subscriber")
def subscriber(job):
    with noted(job, job.body["body"]):
        pass


@task(queue_name="tasks", takes_context=True)
def echo(context, name):
    with noted(current_job(), name):
        return [name, context.attempt]


@task(queue_name="tasks")
@task_options(atomic=True, retries=1, backoff=soon, concurrency_key=lambda name: "task")
def write_once(name):
    atomic_job = current_job()
    with noted(atomic_job, name):
        write(name)
        fail_once(atomic_job)


@task(queue_name="kept-tasks")
def divide(a, b):
    return a / b


@handler("ticks")
def tick(job):
    with noted(job, f"tick {job.id}"):
        pass


schedule("tick", every=f"{TICK}s", queue="ticks", body=None, missed="all")
schedule("yearly", cron="30 2 29 2 *", timezone="Europe/Berlin", queue="kept", body={"a": 1}, priority=3)
schedule("paused", every="1000d", task=divide, args=[6], kwargs={"b": 3}, overlap=False)
