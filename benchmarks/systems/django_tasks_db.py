"""django-tasks-db, a Tasks backend."""

from django.db.transaction import atomic as atomic
from django_tasks_db.models import DBTaskResult

from benchmarks.database import sql, truncate
from benchmarks.site.tasks import enqueue_each
from benchmarks.systems import manage

RATES = {"sync": 800, "async": 600, "orm": 700}
WORKER = {kind: {"processes": 2} for kind in RATES} | {"idle": {"processes": 1}}
TABLE = DBTaskResult._meta.db_table
send = enqueue_each


def commands(processes):
    return [manage("db_worker", "--no-startup-delay", verbosity=0)] * processes


def busy():
    return sql(f"SELECT true FROM {TABLE} WHERE status IN ('READY', 'RUNNING') LIMIT 1")


def done():
    return sql(f"SELECT count(*) FROM {TABLE} WHERE status = 'SUCCESSFUL'")


def clear():
    truncate(TABLE)
