"""django-ox, a Tasks backend."""

from django.db.transaction import atomic as atomic
from django_ox.bulk import enqueue_many

from benchmarks.database import sql, truncate
from benchmarks.site.tasks import TASKS, enqueue_each
from benchmarks.systems import manage

RATES = {"sync": 1000, "async": 800, "orm": 800}
WORKER = {kind: {"processes": 2, "concurrency": 4} for kind in RATES} | {"idle": {}}
send = enqueue_each


def commands(**settings):
    return [manage("ox_worker", verbosity=0, **settings)]


def send_batch(kind, bodies):
    enqueue_many(TASKS[kind], [((), body) for body in bodies])


def busy():
    return sql("SELECT true FROM django_ox_oxtask WHERE status IN ('READY', 'RUNNING') LIMIT 1")


def done():
    return sql("SELECT count(*) FROM django_ox_oxtask WHERE status = 'SUCCESSFUL'")


def clear():
    truncate("django_ox_oxtask")
