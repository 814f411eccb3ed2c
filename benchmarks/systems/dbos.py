"""DBOS Transact. It runs only the workflow races."""

import functools
import os
import signal

from dbos import DBOS, DBOSClient
from sqlalchemy import URL

from benchmarks.database import PARAMETERS, sql, truncate
from benchmarks.site import steps, work

WORKER = {"workflows": {"processes": 2, "concurrency": 64}}
DATABASE = URL.create(
    "postgresql",
    PARAMETERS.get("user"),
    PARAMETERS.get("password"),
    database=PARAMETERS["dbname"],
    query={key: str(PARAMETERS[key]) for key in ("host", "port") if key in PARAMETERS},
).render_as_string(hide_password=False)

step, add_up = DBOS.step()(steps.step), DBOS.step()(steps.add_up)


@DBOS.workflow(name="sync")
def nothing(body):
    work.nothing(**body)


@DBOS.workflow(name="five-steps")
def five_steps(n):
    value = 0
    for _ in range(5):
        value = step(n, value)


@DBOS.workflow(name="child")
def child(n):
    return n


@DBOS.workflow(name="fan")
def fan(count):
    queue = DBOS.retrieve_queue("default")
    handles = [queue.enqueue(child, n) for n in range(count)]
    add_up([handle.get_result(polling_interval_sec=0.05) for handle in handles])


def launch():
    config = {"name": "bench", "system_database_url": DATABASE, "executor_id": str(os.getpid())}
    DBOS(config=config | {"application_version": "1", "log_level": "WARNING"})
    DBOS.launch()


def serve(concurrency):
    launch()
    DBOS.register_queue("default", worker_concurrency=concurrency, polling_interval_sec=0.1)
    signal.pause()


def commands(processes, concurrency):
    start = f"import django; django.setup(); from {__name__} import serve; serve({concurrency})"
    return [["-c", start]] * processes


def install():
    launch()
    DBOS.destroy()


@functools.cache
def client():
    return DBOSClient(system_database_url=DATABASE)


def send(kind, bodies):
    for body in bodies:
        client().enqueue({"queue_name": "default", "workflow_name": kind}, body)


def start_five_steps(count):
    send("five-steps", range(count))


def start_fan(count):
    send("fan", [count])


def busy():
    return sql("SELECT true FROM dbos.workflow_status WHERE status <> 'SUCCESS' LIMIT 1")


def clear():
    truncate("dbos.workflow_status")
