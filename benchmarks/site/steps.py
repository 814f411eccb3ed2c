"""The steps of the workflow races, which each system wraps in its own way."""

from benchmarks.ledger import mark


def step(n, value):
    """One of workflow `n`'s five. Each is given the result of the one before."""
    if value == 4:
        mark(n)
    return value + 1


def add_up(results):
    """The last step of a fan-in, whose children each return their position."""
    if sum(results) != sum(range(len(results))):
        raise ValueError("A child's result is wrong.")
    mark(0)
