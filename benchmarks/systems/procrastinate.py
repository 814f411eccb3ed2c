"""procrastinate through its Django integration."""

from django.db.transaction import atomic as atomic
from procrastinate.contrib.django import app

from benchmarks.database import sql, truncate
from benchmarks.site.work import JOBS
from benchmarks.systems import manage

RATES = {"sync": 1100, "async": 1100, "orm": 850}
WORKER = {kind: {"processes": 2, "concurrency": 8} for kind in RATES}
WORKER["idle"] = {"processes": 1, "concurrency": 1}
TASKS = {kind: app.task(job) for kind, job in JOBS.items()}


def commands(processes, concurrency):
    return [manage("procrastinate", "worker", concurrency=concurrency)] * processes


def send(kind, bodies):
    for body in bodies:
        TASKS[kind].defer(**body)


def send_batch(kind, bodies):
    TASKS[kind].batch_defer(*bodies)


def busy():
    return sql("SELECT true FROM procrastinate_jobs WHERE status IN ('todo', 'doing') LIMIT 1")


def done():
    return sql("SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'")


def clear():
    truncate("procrastinate_jobs")
