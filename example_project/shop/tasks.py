"""Django's Tasks framework: the second way in to the same queues and the same worker."""

from uuid import UUID

import django

from django_plaxqueue import task_options, workflow
from example_project.shop import services
from example_project.shop.models import Order

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@task(queue_name="orders")
@task_options(retries=5, retry_on=TimeoutError)
def fulfil(order_id: UUID) -> None:
    """A workflow. It runs again from its top after each wait, and what has finished is not done again."""
    order = Order.objects.select_related("payment").get(pk=order_id)
    try:
        _, tracking = workflow.gather(
            "prepare", [workflow.call(pack, order_id), workflow.call(book, order_id)]
        )
    except workflow.ChildFailed:
        workflow.step("refund", services.refund, order.payment.reference)
        workflow.atomic_step("mark refunded", update, order_id, status=Order.Status.REFUNDED)
        raise
    workflow.atomic_step("mark shipped", update, order_id, status=Order.Status.SHIPPED, tracking=tracking)
    workflow.sleep("delivery", "2m")
    workflow.step("ask for a review", services.send_mail, order.email, "How do you like it?")


def update(order_id: UUID, **fields: str) -> None:
    Order.objects.filter(pk=order_id).update(**fields)


@task(queue_name="shipping")
@task_options(retries=3, retry_on=TimeoutError)
def pack(order_id: UUID) -> None:
    order = Order.objects.select_related("product").get(pk=order_id)
    services.pack(order.product.name, order.quantity)


@task(queue_name="shipping")
@task_options(retries=3, retry_on=TimeoutError, timeout="30s")
def book(order_id: UUID) -> str:
    return services.book_parcel(Order.objects.get(pk=order_id).postcode, order_id)
