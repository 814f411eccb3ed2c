"""Celery on Redis, with late acks, and results only for a chord. Redis does not write to disk."""

import os

from celery import Celery, chain, chord
from redis import Redis

from benchmarks.site import steps, work
from benchmarks.systems import HIGH_RATE, RATE, TIMEOUT

RATES = {"sync": 4000, "orm": 1700, RATE: 3000, TIMEOUT: 1500}
WORKER = {kind: {"workers": 2, "prefetch": 64} for kind in (*RATES, "workflows")}
WORKER[TIMEOUT] = {"workers": 2, "prefetch": 64, "pool": "prefork"}  # A solo worker ignores time limits.
WORKER["idle"] = {"workers": 1, "prefetch": 4}

redis = Redis(unix_socket_path=os.environ["BENCH_REDIS"])
URL = f"redis+socket://{os.environ['BENCH_REDIS']}"
app = Celery(broker=URL, backend=URL)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_enable_remote_control=False)
app.conf.CELERY_DB_REUSE_MAX = 1_000_000  # Or it reconnects for each job.
TASKS = {kind: app.task(work.JOBS[kind]) for kind in ("sync", "orm")}
TASKS[RATE] = app.task(work.nothing, name="rate", rate_limit=f"{HIGH_RATE}/s")
TASKS[TIMEOUT] = app.task(work.nothing, name="timeout", time_limit=60)
add_up = app.task(steps.add_up)


@app.task
def step(value, n):
    return steps.step(n, value)


@app.task(ignore_result=False)
def child(n):
    return n


def commands(workers, prefetch, pool="solo", concurrency=1):
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    sizes = [f"--pool={pool}", f"--concurrency={concurrency}", f"--prefetch-multiplier={prefetch}"]
    # The adapter needs Django's models, so Django is set up before Celery's command line loads it.
    start = f"import django, sys; django.setup(); from {__name__} import app; app.worker_main(sys.argv[1:])"
    return [["-c", start, "worker", *quiet, *sizes]] * workers


def send(kind, bodies):
    for body in bodies:
        TASKS[kind].delay(**body)


def start_five_steps(count):
    for n in range(count):
        chain(step.s(0, n), *(step.s(n) for _ in range(4))).delay()


def start_fan(count):
    chord(child.s(n) for n in range(count))(add_up.s())


def busy():
    return redis.exists("celery", "unacked")


def clear():
    redis.delete("celery")
