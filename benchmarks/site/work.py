"""The jobs, by kind. Each system wraps these functions in its own decorator."""

from benchmarks.ledger import mark
from benchmarks.site.models import Row


def nothing(n, pad):
    mark(n)


async def nothing_async(n, pad):
    mark(n)


def insert_row(n, pad):
    mark(n)
    Row.objects.create(n=n, pad=pad)


JOBS = {"sync": nothing, "async": nothing_async, "orm": insert_row}
