from decimal import Decimal
from uuid import UUID

from django_plaxqueue import current_job, task_options
from tests.tasks.declared import calls, task


@task(priority=7)
@task_options(concurrency_key=lambda order, amount: order.hex)
def refund(order: UUID, amount: Decimal):
    calls.append((order, amount, current_job().meta))


@task
@task_options(retries=1, backoff=lambda attempt: 0, on_dead=refund, expires="10m")
def charge(order: UUID, amount: Decimal):
    raise ValueError("declined")


@task
@task_options(on_dead=refund)
def misfit():
    raise ValueError("declined")


@task
@task_options(tenant=lambda: "support")
def apologize(): ...


@task
@task_options(on_dead=apologize, tenant=lambda: "acme")
def deliver():
    raise OSError("nobody home")


@task
def alert(*args, **kwargs):
    calls.append(current_job().meta["cause"]["task"])
    raise OSError("no pager")


@task
def broken():
    raise ValueError("broken")


@task
@task_options(debounce_key=lambda pk, note=None: pk, delay="5s", max_delay="1m")
def reindex(pk, note=None):
    calls.append(("reindex", pk, note))


@task
@task_options(debounce_key=lambda pk: pk)
def thumbnail(pk):
    calls.append(("thumbnail", pk))


@task
@task_options(retries=2)
def asks_again():
    current_job().retry(0)


@task
@task_options(retries=2)
async def asks_again_async():
    await current_job().aretry(0, "not yet")


@task
@task_options(idempotency_key=lambda pk: pk)
def undo(pk): ...


@task
@task_options(idempotency_key=lambda pk: pk, on_dead=undo)
def book(pk):
    raise ValueError("full")
