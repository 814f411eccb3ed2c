from decimal import Decimal
from unittest.mock import ANY
from uuid import uuid4

from django_plaxqueue.testing import capture
from tests.events import tasks


def test_an_assertion_takes_typed_arguments_their_json_or_a_matcher():
    order, amount = uuid4(), Decimal("9.90")
    with capture() as outbox:
        tasks.charge.enqueue(order, amount=amount)
    outbox.assert_enqueued(tasks.charge, args=[order], kwargs={"amount": amount})
    outbox.assert_enqueued(tasks.charge, args=[str(order)], kwargs={"amount": ANY})
    outbox.assert_enqueued(tasks.charge, args=[uuid4()], times=0)
