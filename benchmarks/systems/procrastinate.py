"""procrastinate through its Django integration."""

from django.db.transaction import atomic as atomic
from procrastinate.contrib.django import app

from benchmarks.database import sql, truncate
from benchmarks.site.work import JOBS
from benchmarks.systems import MANY_KEYS, ONE_KEY, manage

RATES = {"sync": 1100, "async": 1100, "orm": 850, ONE_KEY: 300, MANY_KEYS: 600}
WORKER = {kind: {"processes": 2, "concurrency": 8} for kind in RATES}
# Nothing tells a worker that a lock is free, so it has to poll.
WORKER |= {kind: {"processes": 2, "concurrency": 8, "poll": 0.01} for kind in (ONE_KEY, MANY_KEYS)}
WORKER[ONE_KEY] |= {"processes": 1, "concurrency": 1}
WORKER["idle"] = {"processes": 1, "concurrency": 1}
TASKS = {kind: app.task(job) for kind, job in JOBS.items()}
LOCKS = {ONE_KEY: 1, MANY_KEYS: 100}


def commands(processes, concurrency, poll=None):
    polling = {"fetch_job_polling_interval": poll} if poll else {}
    return [manage("procrastinate", "worker", concurrency=concurrency, **polling)] * processes


def send(kind, bodies):
    for body in bodies:
        TASKS[kind].defer(**body)


def send_batch(kind, bodies):
    if kind in LOCKS:
        for body in bodies:
            TASKS["async"].configure(lock=str(body["n"] % LOCKS[kind])).defer(**body)
    else:
        TASKS[kind].batch_defer(*bodies)


def busy():
    return sql("SELECT true FROM procrastinate_jobs WHERE status IN ('todo', 'doing') LIMIT 1")


def done():
    return sql("SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'")


def clear():
    truncate("procrastinate_jobs")
