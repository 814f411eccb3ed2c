"""django-ox, a Tasks backend."""

from django.db.transaction import atomic as atomic
from django.tasks import task
from django_ox.bulk import enqueue_many

from benchmarks.database import sql, truncate
from benchmarks.ledger import mark
from benchmarks.site.tasks import TASKS, enqueue_each
from benchmarks.systems import RATE, TIMEOUT, manage

RATES = {"sync": 1000, "async": 800, "orm": 800, RATE: 400, TIMEOUT: 600}
WORKER = {kind: {"processes": 2, "concurrency": 4} for kind in RATES} | {"idle": {}}
WORKER[RATE] |= {"rate_limited": True}
send = enqueue_each


@task(timeout=60)
def in_time(n, pad):
    mark(n)


TASKS |= {RATE: TASKS["sync"], TIMEOUT: in_time}


def commands(rate_limited=False, **settings):  # The site's settings act on `rate_limited`.
    return [manage("ox_worker", verbosity=0, **settings)]


def send_batch(kind, bodies):
    enqueue_many(TASKS[kind], [((), body) for body in bodies])


def busy():
    return sql("SELECT true FROM django_ox_oxtask WHERE status IN ('READY', 'RUNNING') LIMIT 1")


def done():
    return sql("SELECT count(*) FROM django_ox_oxtask WHERE status = 'SUCCESSFUL'")


def clear():
    truncate("django_ox_oxtask")
