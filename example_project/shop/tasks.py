"""Django's Tasks framework: the second way in to the same queues and the same worker."""

from uuid import UUID

import django

from django_plaxqueue import task_options
from example_project.shop import services
from example_project.shop.models import Order

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@task(queue_name="shipping")
@task_options(retries=3, retry_on=TimeoutError, timeout="30s")
def ship_order(order_id: UUID) -> str:
    order = Order.objects.get(pk=order_id)
    order.tracking = services.book_parcel(order.postcode, order.pk)
    order.status = Order.Status.SHIPPED
    order.save(update_fields=["tracking", "status"])
    return order.tracking
