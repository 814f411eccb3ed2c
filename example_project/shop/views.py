from uuid import UUID

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from example_project.shop.models import Order, Product
from example_project.shop.queues import page_views, payments


class OrderForm(forms.ModelForm):
    class Meta:
        model = Order
        fields = ["quantity", "email", "postcode"]


def catalogue(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/catalogue.html", {"products": Product.objects.all()})


def product(request: HttpRequest, pk: int) -> HttpResponse:
    product = get_object_or_404(Product, pk=pk)
    form = OrderForm(request.POST or None, instance=Order(product=product))
    if form.is_valid():
        with transaction.atomic():  # No order without its job, and no job without its order.
            order = form.save()
            # The key has one customer's payments taken one at a time, in order.
            payments.send({"order": str(order.pk)}, concurrency_key=order.email, max_attempts=3)
        return redirect(order)
    page_views.send({"product": product.pk})
    return render(request, "shop/product.html", {"product": product, "form": form})


def order(request: HttpRequest, pk: UUID) -> HttpResponse:
    return render(request, "shop/order.html", {"order": get_object_or_404(Order, pk=pk)})
