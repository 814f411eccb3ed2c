"""dj-queue, a Tasks backend."""

from dj_queue.api import concurrency
from django.db.transaction import atomic as atomic
from django.tasks import task

from benchmarks.database import sql, truncate
from benchmarks.ledger import mark
from benchmarks.site.tasks import TASKS, enqueue_each
from benchmarks.systems import IN_FLIGHT, MANY_KEYS, ONE_KEY, manage

RATES = {"sync": 2000, "async": 1300, "orm": 1300, IN_FLIGHT: 300, ONE_KEY: 100, MANY_KEYS: 300}
WORKER = {kind: {"processes": 2, "threads": 4, "prefetch_multiplier": 8} for kind in RATES} | {"idle": {}}
send = enqueue_each


@task
@concurrency(key="all", limit=20)
def in_flight(n, pad):
    mark(n)


@task
@concurrency(key="one", limit=1)
def one_key(n, pad):
    mark(n)


@task
@concurrency(key=lambda n, pad: str(n % 100), limit=1)
def many_keys(n, pad):
    mark(n)


TASKS |= {IN_FLIGHT: in_flight, ONE_KEY: one_key, MANY_KEYS: many_keys}


def commands(**settings):
    return [manage("dj_queue", "--only-work")]  # It reads the settings from TASKS.


def send_batch(kind, bodies):
    TASKS[kind].get_backend().enqueue_all([(TASKS[kind], [], body) for body in bodies])


def busy():
    return sql("SELECT true FROM dj_queue_jobs WHERE finished_at IS NULL LIMIT 1")


def done():
    return sql("SELECT count(finished_at) FROM dj_queue_jobs")


def clear():
    truncate("dj_queue_jobs", "dj_queue_semaphores")
