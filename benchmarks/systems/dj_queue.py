"""dj-queue, a Tasks backend."""

from django.db.transaction import atomic as atomic

from benchmarks.database import sql, truncate
from benchmarks.site.tasks import TASKS, enqueue_each
from benchmarks.systems import manage

RATES = {"sync": 2000, "async": 1300, "orm": 1300}
WORKER = {kind: {"processes": 2, "threads": 4, "prefetch_multiplier": 8} for kind in RATES} | {"idle": {}}
send = enqueue_each


def commands(**settings):
    return [manage("dj_queue", "--only-work")]  # It reads the settings from TASKS.


def send_batch(kind, bodies):
    task = TASKS[kind]
    task.get_backend().enqueue_all([(task, [], body) for body in bodies])


def busy():
    return sql("SELECT true FROM dj_queue_jobs WHERE finished_at IS NULL LIMIT 1")


def done():
    return sql("SELECT count(finished_at) FROM dj_queue_jobs")


def clear():
    truncate("dj_queue_jobs")
