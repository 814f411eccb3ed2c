"""The jobs as `django.tasks` tasks, for every system that is a Tasks backend."""

from django.tasks import task

from benchmarks.ledger import mark
from benchmarks.site import work


@task
def nothing(n, pad):
    mark(n)


@task
async def nothing_async(n, pad):
    mark(n)


@task
def insert_row(n, pad):
    work.insert_row(n, pad)


TASKS = {"sync": nothing, "async": nothing_async, "orm": insert_row}


def enqueue_each(kind, bodies):
    enqueue = TASKS[kind].enqueue
    for body in bodies:
        enqueue(**body)
