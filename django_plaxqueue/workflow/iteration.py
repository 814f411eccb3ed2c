"""each(): a loop over a queryset that a later run goes on with."""

import json
from collections.abc import AsyncIterator, Iterator
from itertools import pairwise
from time import monotonic
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db.models import QuerySet

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import scalars
from django_plaxqueue.workflow.context import current, step_name

R = TypeVar("R")

#: How far a loop has got is stored after this many rows, or this many seconds, whichever comes first.
ROWS, SECONDS = 100, 0.1


def each(name: str, queryset: "QuerySet[Any, R]") -> Iterator[R]:
    """Yield rows in the order of their primary keys. A later run goes on after the last that was finished.

    When the worker is stopping, the job is handed back between two rows.
    """
    return _rows(_Cursor(name, queryset))


def _rows(cursor: "_Cursor") -> Iterator[Any]:
    while page := cursor.next_page():
        for key, row in page:
            yield row
            if cursor.passed(key):
                cursor.save()


async def aeach(name: str, queryset: "QuerySet[Any, R]") -> AsyncIterator[R]:
    """As each(), for `async for`."""
    cursor = await sync_to_async(_Cursor)(name, queryset)
    while page := await sync_to_async(cursor.next_page)():
        for key, row in page:
            yield row
            if cursor.passed(key):
                await sync_to_async(cursor.save)()


class _Cursor:
    def __init__(self, name: str, queryset: "QuerySet[Any, Any]") -> None:
        self._name = step_name(name)
        if not isinstance(queryset, QuerySet):
            raise InvalidArgument(f"each() takes a queryset, not {scalars.show(queryset)}.")
        try:
            # A reverse() outlasts order_by(), and turns the new order round too.
            self._queryset = queryset.order_by("pk" if queryset.query.standard_ordering else "-pk")
        except TypeError:
            raise InvalidArgument("each() orders rows by their keys, so it cannot take a slice.") from None
        self._context = current()
        stored = self._context.begin(self._name, "each") if self._context else None
        self._finished = bool(stored and stored.finished)
        #: The key of the last row that was read.
        self._after: Any = json.loads(stored.result) if stored and stored.result else None
        self._started = self._saved_at = monotonic()

    def next_page(self) -> list[tuple[Any, Any]]:
        """Rows, each after the key to store once it is finished, or after None if there is none."""
        self.save()
        while not self._finished:
            rest = self._queryset if self._after is None else self._queryset.filter(pk__gt=self._after)
            # The keys get a query of their own, since the rows of values() need not include them.
            if not (keys := list(rest.values_list("pk", flat=True)[:ROWS])):
                self._finish()
            elif rows := self._read(keys):
                return rows
        return []

    def passed(self, key: Any) -> bool:
        """Note that the loop has finished a row. Return whether to call save()."""
        if self._context is None:
            return False
        if key is not None:
            self._context.loop_keys[self._name] = _encode(key)
        return self._context.job.stopping or monotonic() > self._saved_at + SECONDS

    def save(self) -> None:
        if context := self._context:
            # The loop may be inside a transaction that each() was not. A rollback would then undo rows that
            # are stored as finished.
            context.refuse_transaction(self._name, "each")
            if context.job.stopping:
                context.hand_back()
            context.save_loop_keys()
            self._saved_at = monotonic()

    def _read(self, keys: list[Any]) -> list[tuple[Any, Any]]:
        rows, self._after = list(self._queryset.filter(pk__in=keys)), keys[-1]
        if len(rows) != len(keys):  # Some changed between the two queries, so only the last key is sure.
            keys = [*[None] * (len(rows) - 1), keys[-1]]
        # A join can give several rows for one key, which is finished only with the last of them.
        keys = [None if key == following else key for key, following in pairwise([*keys, None])]
        return list(zip(keys, rows, strict=False))

    def _finish(self) -> None:
        self._finished = True
        if context := self._context:
            context.save(
                context.to_save(self._name, "each", _encode(self._after), monotonic() - self._started)
            )


def _encode(key: Any) -> str:
    """A lookup takes a UUID, a Decimal or a time back as text."""
    return json.dumps(key, default=str)
