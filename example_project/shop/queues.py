"""The shop's queues, their handlers and its schedule. The worker imports this module by itself."""

from collections import Counter

from django.db.models import F, Sum

from django_plaxqueue import ReceivedJob, get_queue, handler, schedule
from example_project.shop import services, webhooks  # noqa: F401  (webhooks declares handlers)
from example_project.shop.models import Order, Payment, Product
from example_project.shop.tasks import fulfil

payments = get_queue("payments")
emails = get_queue("emails")  # The settings give it the mail server's rate limit.
page_views = get_queue("page-views")


@handler(payments, atomic=True, timeout="30s")
def take_payment(job: ReceivedJob) -> str:
    """The payment, the jobs that follow from it and this job's ack commit together, or none of them does."""
    order = Order.objects.select_related("product").get(pk=job.body["order"])
    amount = order.product.price * order.quantity
    reference = services.charge(amount, order.pk)
    Payment.objects.create(order=order, amount=amount, reference=reference)
    order.status = Order.Status.PAID
    order.save(update_fields=["status"])
    emails.send(job.body, idempotency_key=f"receipt-{order.pk}", max_attempts=3)
    fulfil.enqueue(order.pk)
    return reference


@handler(emails)
def send_receipt(job: ReceivedJob) -> None:
    order = Order.objects.select_related("product").get(pk=job.body["order"])
    services.send_mail(order.email, f"Your receipt for {order.quantity} x {order.product}")
    order.receipt_sent = True
    order.save(update_fields=["receipt_sent"])


@handler(page_views, batch=100, atomic=True)
def count_views(jobs: list[ReceivedJob]) -> None:
    # In the order of their keys, so that two batches cannot deadlock.
    for pk, views in sorted(Counter(job.body["product"] for job in jobs).items()):
        Product.objects.filter(pk=pk).update(views=F("views") + views)


@handler("reports")
def total_sales(job: ReceivedJob) -> dict[str, int]:
    products = list(Product.objects.all())
    for done, product in enumerate(products, 1):
        paid = product.orders.filter(status__in=[Order.Status.PAID, Order.Status.SHIPPED])
        product.sold = paid.aggregate(sold=Sum("quantity", default=0))["sold"]
        product.save(update_fields=["sold"])
        job.progress(done, len(products), product.name)
    return {product.name: product.sold for product in products}


schedule("sales-totals", every="5s", queue="reports", body={})
