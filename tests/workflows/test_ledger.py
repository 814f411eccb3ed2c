"""The ledger that the chaos run keeps of its workflows."""

from collections import Counter

import pytest

WRITES = [(0, "first", 0), (0, "part", 1), (0, "fan-in", 1), (0, "last", 0)]


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({}, []),
        ({"done": set()}, ["workflows that did not finish"]),
        ({"writes": WRITES + WRITES[:1]}, ["atomic steps not there exactly once"]),
        ({"writes": WRITES + WRITES[2:3]}, ["fan-ins not there exactly once"]),
        ({"writes": [*WRITES[:2], (0, "fan-in", -1), WRITES[3]]}, ["fan-ins not there exactly once"]),
        ({"wakes": Counter({7: 4})}, ["workflows woken too often"]),
    ],
)
def test_it_notices_each_broken_promise(no_handlers, change, broken):
    from tests.chaos.workflows import Workflows  # It declares a handler.

    ledger = Workflows(**{"ids": {0: 7}, "writes": WRITES, "done": {7}} | change)
    assert [name for name, found in ledger.violations().items() if found] == broken
