"""Tasks with options. Only the workers that measure them import them."""

from decimal import Decimal
from uuid import UUID

from django.tasks import task

from benchmarks.ledger import mark
from django_plaxqueue import task_options


@task
def typed(n: int, order: UUID, amount: Decimal):
    mark(n)


@task
def echo(orders: list[UUID]) -> list[UUID]:
    return orders


@task
def clean_up(n, pad): ...


@task
@task_options(on_dead=clean_up)
def with_on_dead(n, pad):
    mark(n)
