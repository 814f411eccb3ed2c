"""A site with django-pghistory's middleware and django-pgtrigger."""

import django
import pgtrigger
import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import DatabaseError, transaction
from django.http import JsonResponse
from django.test import Client
from django.urls import include, path

from django_plaxqueue import drain, get_queue, handler

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0)
call_command("pgtrigger", "install")

import pghistory  # noqa: E402

from django_plaxqueue.client.tokens import create_token  # noqa: E402
from tests.client.test_setup import exercise  # noqa: E402
from tests.packages.sites.tracked.models import Order  # noqa: E402

orders = get_queue("orders")


@transaction.atomic
def place(request):
    return JsonResponse({"job": orders.send(Order.objects.create().pk).id})


@handler("orders", atomic=True)
def remove(job):
    with pgtrigger.ignore("tracked.Order:keep"):
        Order.objects.get(pk=job.body).delete()
        get_queue("removed").send(job.body)


urlpatterns = [path("place", place), path("queues/", include("django_plaxqueue.urls"))]
client = Client(headers={"host": "localhost", "authorization": f"Bearer {create_token()[1]}"})
for _ in range(12):
    assert orders.get(client.post("/place").json()["job"]).status == "ready"
    sent = client.post("/queues/primitives/default/queues/api/send", {"body": 1}, "application/json")
    assert sent.status_code == 200
events = apps.get_model("tracked.OrderEvent").objects
assert [event.pgh_context.metadata["url"] for event in events.all()] == ["/place"] * 12

with pytest.raises(DatabaseError, match="Cannot delete"):
    Order.objects.all().delete()
with pghistory.context(source="drain"):
    drain("orders")
assert (Order.objects.count(), get_queue("removed").count().visible) == (0, 12)

for block in (pghistory.context(share="100%"), pgtrigger.ignore("tracked.Order:keep")):
    with block:
        exercise(get_queue("emails"))
