"""huey on PostgreSQL. It deletes a job as it takes it, so there is nothing to settle."""

import contextlib

from huey.contrib.djhuey import HUEY, task

from benchmarks.database import sql, truncate
from benchmarks.site.work import JOBS
from benchmarks.systems import HIGH_RATE, RATE, TIMEOUT, manage

RATES = {"sync": 4500, "orm": 2500, RATE: 1500, TIMEOUT: 3000}
WORKER = {kind: {"workers": 8, "worker_type": "process"} for kind in RATES}
WORKER["idle"] = {"workers": 1, "worker_type": "thread"}
TASKS = {kind: task()(JOBS[kind]) for kind in ("sync", "orm")}
TASKS[RATE] = task(name="rate")(HUEY.rate_limit("rate", HIGH_RATE, per=1)(JOBS["sync"]))
TASKS[TIMEOUT] = task(name="timeout", timeout=60)(JOBS["sync"])


def commands(**settings):
    return [manage("run_huey", "--quiet", "--no-periodic", **settings)]


def send(kind, bodies):
    for body in bodies:
        TASKS[kind](**body)


@contextlib.contextmanager
def loading():
    HUEY.storage.sql("SET synchronous_commit = off")
    yield
    HUEY.storage.sql("RESET synchronous_commit")


def busy():
    return sql("SELECT true FROM huey_task LIMIT 1")


def clear():
    truncate("huey_task")
