import uuid

from django.db import models
from django.urls import reverse


class Product(models.Model):
    name = models.CharField(max_length=80)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    views = models.PositiveBigIntegerField(default=0)
    sold = models.PositiveBigIntegerField(default=0)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("product", args=[self.pk])


class Order(models.Model):
    class Status(models.TextChoices):
        PLACED = "placed"
        PAID = "paid"
        SHIPPED = "shipped"
        REFUNDED = "refunded"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    product = models.ForeignKey(Product, models.PROTECT, related_name="orders")
    quantity = models.PositiveSmallIntegerField(default=1, choices=[(n, n) for n in range(1, 6)])
    email = models.EmailField(max_length=200)
    postcode = models.CharField(max_length=10)
    status = models.CharField(max_length=10, choices=Status, default=Status.PLACED)
    tracking = models.CharField(max_length=20, blank=True)
    receipt_sent = models.BooleanField(default=False)

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.pk])


class Payment(models.Model):
    order = models.OneToOneField(Order, models.CASCADE)
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    reference = models.CharField(max_length=20)
