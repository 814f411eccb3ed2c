"""Absurd, through its own SDK. It runs only the workflow races."""

import functools
import os
from importlib.resources import files

from absurd_sdk import Absurd

from benchmarks.database import sql, truncate
from benchmarks.site import steps, work

WORKER = {"workflows": {"processes": 4, "batch": 50}}
#: A task that awaits another keeps its worker, so it must be in another queue.
QUEUES = ("default", "parents")


@functools.cache
def client(queue="default"):
    app = Absurd(os.environ["BENCH_DATABASE"], queue_name=queue)
    app.register_task("sync", queue="default")(lambda body, context: work.nothing(**body))
    app.register_task("child", queue="default")(lambda n, context: n)
    app.register_task("five-steps", queue="default")(five_steps)
    app.register_task("fan", queue="parents")(fan)
    return app


def five_steps(n, context):
    value = 0
    for step in range(5):
        value = context.step(f"step-{step}", functools.partial(steps.step, n, value))


def fan(count, context):
    ids = context.step("spawn", lambda: [str(client().spawn("child", n)["task_id"]) for n in range(count)])
    results = [context.await_task_result(id, queue_name="default").result for id in ids]
    context.step("sum", lambda: steps.add_up(results))


def commands(processes, batch):
    def worker(queue):
        start = f"client({queue!r}).start_worker(batch_size={batch}, poll_interval=0.05)"
        return ["-c", f"import django; django.setup(); from {__name__} import client; {start}"]

    return [*[worker("default")] * processes, worker("parents")]


def install():
    # The SDK ships no schema.
    sql((files("django_absurd") / "migrations" / "0001_initial_0_5_0.sql").read_text())
    for queue in QUEUES:
        client().create_queue(queue)


def send(kind, bodies):
    for body in bodies:
        client().spawn(kind, body)


def start_five_steps(count):
    send("five-steps", range(count))


def start_fan(count):
    client().spawn("fan", count)


def busy():
    return any(
        sql(f"SELECT true FROM absurd.t_{queue} WHERE state <> 'completed' LIMIT 1") for queue in QUEUES
    )


def clear():
    truncate(*(f"absurd.{table}_{queue}" for table in "trc" for queue in QUEUES))
