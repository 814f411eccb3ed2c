"""Tasks for the tests that run jobs in their own process."""

import time
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from django.db import connection
from django.test import override_settings

from django_plaxqueue import task_options, workflow
from tests.tasks.declared import task
from tests.tasks.site import TASKS

#: What ran, and the arguments for which `double` fails.
calls, broken = [], set()
code = None


@dataclass
class Receipt:
    id: UUID
    total: Decimal


def note(what):
    calls.append(what)
    return what


@task
@task_options(retries=2)
def flow(*args):
    return code(*args)


@task
@task_options(retries=2)
async def aflow(*args):
    return await code(*args)


@task
def double(n):
    note(n)
    if n in broken:
        raise ValueError(f"{n} is broken")
    return n * 2


@task
async def adouble(n):
    return n * 2


@task
@task_options(retries=1)
def flaky(n):
    if note(n) and calls.count(n) == 1:
        raise ConnectionError
    return n


@task
def bill(id: UUID, total: Decimal) -> Receipt:
    return Receipt(id, total * 2)


@task
def bad_query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT missing")


@task
def huge():
    return "x" * 100_000


@task
def middle(*numbers):
    return sum(workflow.gather("leaves", [workflow.call(double, n) for n in numbers]))


@task
def patient():
    return workflow.wait_event("go")


@task
def above_patient():
    return workflow.run("below", patient)


@task
@task_options(dedupe_key=lambda n: "same")
def deduped(n):
    return n


@task
@task_options(debounce_key=lambda n: "same", max_delay="1m")
def debounced(n):
    return n


@task
@task_options(idempotency_key=lambda n: n)
def once(n):
    return n


@task
@task_options(concurrency_key=lambda key: key)
def keyed(key):
    return key


@task
def above_keyed(key):
    return workflow.run("keyed", keyed, key)


with override_settings(TASKS=TASKS):
    later = double.using(queue_name="later")


@task
@task_options(timeout="200ms")
def overruns():
    try:
        workflow.step("slow", time.sleep, 60)
    except TimeoutError:
        workflow.step("refund", note, "refund")


@task
@task_options(debounce_key=lambda n: "same")
def debounced_flow(n):
    workflow.sleep("nap", "1h")
    return n
