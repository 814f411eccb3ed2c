"""A batch takes a quicker way to JSON, which must store and refuse exactly what a single send does."""

import json
import subprocess
import sys
from collections import OrderedDict
from dataclasses import make_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum
from unittest import mock
from uuid import uuid4

import pytest
from django.http import QueryDict
from django.utils.safestring import mark_safe

from django_plaxqueue import Message
from django_plaxqueue.errors import PlaxQueueError
from django_plaxqueue.values import bodies
from tests.client import helpers

CYCLE = []
CYCLE.append(CYCLE)
MOVED = OrderedDict(a=1, b=2)
MOVED.move_to_end("a")
VALUES = [
    *(None, True, 0, -(2**63) - 1, 10**40, 10**5000, (1, (2,)), {}, [], "x" * 3000),
    *("".join(map(chr, range(300))) + "\u2028\U0001f600", "\ud800", {"\ud800": 1}, mark_safe("safe")),
    *(0.0, -0.0, 0.1, 1 / 3, 1e-4, 9.9e-5, 1e15, 9999999999999998.0, 1e16, 5e-324, 100.0),
    *map(float, ("nan", "inf", "-inf")),
    *({1: 2}, {True: 1}, {None: 1}, {1e16: 1}, {uuid4(): 1}, {(1,): 1}, QueryDict("a=1&a=2"), MOVED),
    *({1}, b"x", uuid4(), date.max, Decimal(1), make_dataclass("Point", ["x"])(1), object()),
    *(Enum("Plain", "A").A, IntEnum("Number", "A").A, CYCLE, json.loads("[" * 101 + "]" * 101)),
]


def outcome(value, **options):
    try:
        return bodies.encode(value, 2000, **options)
    except PlaxQueueError as error:
        return repr(error)


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: {"a": [1, value]}])
def test_the_text_and_the_refusals_are_the_same(wrap):
    values = list(map(wrap, VALUES))
    assert [outcome(value, in_batch=True) for value in values] == list(map(outcome, values))


def test_plain_bodies_skip_the_slow_encoder_and_are_read_as_they_are_yielded(queue):
    def messages():
        body = {"tags": ["a", None], "price": 9.5}
        for body["n"] in range(3):
            yield Message(body)

    with mock.patch.object(bodies, "_dumps", wraps=bodies._dumps) as slow:
        queue.send_batch(messages())
    assert slow.call_count == 0
    assert [body["n"] for body in helpers.bodies(queue.receive(3))] == [0, 1, 2]


def test_a_single_body_does_not_import_msgspec():
    encode = "from django_plaxqueue.values.bodies import encode; encode(1, 9)"
    program = f"{encode}; import sys; sys.exit('msgspec' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
