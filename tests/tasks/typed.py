"""Tasks with annotations, which are text here, as in many sites."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, NewType
from uuid import UUID

from django.db import models, transaction

from django_plaxqueue import task_options
from django_plaxqueue.backend.framework import TaskContext
from tests.tasks.declared import calls, task

if TYPE_CHECKING:
    from fractions import Fraction

OrderId = NewType("OrderId", UUID)


class Size(models.TextChoices):
    SMALL = "s"


class Level(enum.Enum):
    LOW = 1


@task
def everything(
    uuid: UUID | None = None,
    decimal: Decimal | None = None,
    day: date | None = None,
    moment: datetime | None = None,
    clock: time | None = None,
    span: timedelta | None = None,
    size: Size | None = None,
    level: Level | None = None,
    receipt: Receipt | None = None,
    ids: list[UUID] | None = None,
    prices: dict[UUID, list[Decimal | None]] | None = None,
    pair: tuple[date, int] | None = None,
    order: Annotated[OrderId, "a note"] | None = None,
    implicit: date = None,  # noqa: RUF013
):
    calls.append(locals())


@dataclass
class Receipt:
    """It is declared after the task that names it."""

    id: UUID
    total: Decimal
    notes: list[Any] = field(default_factory=list)


@task
@task_options(dedupe_key=lambda order_id, amount: order_id.hex, retries=1)
def charge(order_id: UUID, amount: Decimal) -> Receipt:
    calls.append(order_id)
    return Receipt(order_id, amount * 2)


@task(takes_context=True)
async def acharge(context: TaskContext, order_id: UUID, /, amount: Decimal) -> Receipt:
    return Receipt(order_id, amount * (1 + context.attempt))


@task
def variadic(first: int, *days: date, **prices: Decimal):
    calls.append((first, days, prices))


@task
def partly_typed(unknown: Fraction, either: UUID | str, count: int, known: UUID) -> Fraction:
    calls.append((unknown, either, count, known))


@task
@task_options(retries=3)
def returns(value) -> date:
    calls.append(value)
    return value


@task
@transaction.atomic
def in_a_transaction(day: date):
    calls.append(day)


def with_client(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function("client", *args, **kwargs)

    return wrapper


@task
@with_client
def injected(client, note, day: date):
    calls.append((client, note, day))
