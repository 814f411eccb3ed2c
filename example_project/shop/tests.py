"""`drain` runs the handlers inside a test: `python manage.py test example_project.shop`."""

from unittest import mock

from django.test import TestCase

from django_plaxqueue import drain, get_queue
from django_plaxqueue.testing import advance
from example_project.shop import services, webhooks
from example_project.shop.models import Order, Payment, Product


@mock.patch.object(services, "OUTAGE_RATE", 0)
class ShopTests(TestCase):
    def order(self, **changes):
        product = Product.objects.get(name="Espresso machine")
        form = {"quantity": 2, "email": "sam@example.com", "postcode": "10115"}
        self.client.post(product.get_absolute_url(), form | changes)
        with mock.patch("logging.Logger.handle"):  # Some tests fail jobs on purpose.
            drain("payments", "emails", "orders", "shipping")
        return Order.objects.get()

    def test_an_order_is_paid_confirmed_and_shipped(self):
        order = self.order()
        self.assertEqual((order.status, order.payment.amount, order.receipt_sent), ("shipped", 480, True))
        self.assertContains(self.client.get(order.get_absolute_url()), order.tracking)

    def test_a_review_is_asked_for_after_the_delivery(self):
        self.order()
        [job] = get_queue("orders").jobs().data
        self.assertEqual(job.waiting_for, "delivery")
        advance("2m")
        with mock.patch.object(services, "send_mail", return_value=None) as send_mail:
            drain("orders")
        send_mail.assert_called_once_with("sam@example.com", "How do you like it?")

    def test_a_declined_card_leaves_no_payment_and_is_tried_again(self):
        self.assertEqual(self.order(quantity=3).status, "placed")
        self.assertFalse(Payment.objects.exists())
        [job] = get_queue("payments").jobs(status="ready").data
        self.assertIn("CardDeclined", job.last_error)

    def test_an_unknown_postcode_is_refunded(self):
        self.assertEqual(self.order(postcode="nowhere").status, "refunded")
        [job] = get_queue("orders").jobs(status="dead").data
        self.assertIn("UnknownPostcode", job.last_error)

    def test_a_flooding_merchant_delays_no_other(self):
        get_queue("catalogue-imports").send({}, tenant=webhooks.FLOODER)
        get_queue("stock-checks").send({})
        drain("catalogue-imports", "stock-checks")
        first = webhooks.webhooks.receive(4)
        self.assertCountEqual([job.tenant for job in first], [webhooks.FLOODER, *webhooks.MERCHANTS])

    def test_views_and_sales_are_counted(self):
        product = self.order().product
        for _ in range(3):
            self.client.get(product.get_absolute_url())
        get_queue("reports").send({})
        drain("page-views", "reports")
        product.refresh_from_db()
        self.assertEqual((product.views, product.sold), (3, 2))
