"""What gather() returns or raises. Many results, or many failures, are read a page at a time."""

import json
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, Self, TypeAlias

from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.workflows import children
from django_plaxqueue.store.workflows.children import PAGE, Gather
from django_plaxqueue.values import tracebacks
from django_plaxqueue.values.workflows import ChildFailed, ChildFailure
from django_plaxqueue.workflow.context import Context

#: For a task's name, what turns its stored return value into the annotated type.
Decoder: TypeAlias = Callable[[str], Callable[[Any], Any]]


class Paged(Sequence[Any]):
    """A sequence that keeps one of its pages in memory."""

    def __init__(self, sizes: Sequence[int], read: Callable[[int], list[Any]]) -> None:
        self._starts, self._read = [0, *accumulate(sizes)], lru_cache(1)(read)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        for page in range(len(self._starts) - 1):
            yield from self._read(page)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        page = bisect_right(self._starts, index) - 1
        return self._read(page)[index - self._starts[page]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<Sequence of {len(self):,} items, read in pages>"


def _sequence(sizes: Sequence[int], read: Callable[[int], list[Any]]) -> Sequence[Any]:
    """A plain list wherever that is no larger than a page."""
    paged = Paged(sizes, read)
    return list(paged) if len(paged) <= PAGE else paged


class Outcomes:
    """The entries of store/workflows/children.py: [task, result] for a success, and a dict for a failure."""

    def __init__(
        self,
        name: str,
        size: int,
        failed_pages: Sequence[tuple[int, int]],
        read: Callable[[int], list[Any]],
        decoder: Decoder,
    ) -> None:
        self._name, self._failed_pages, self._read, self._decoder = name, failed_pages, read, cache(decoder)
        self._sizes = [min(PAGE, size - start) for start in range(0, size, PAGE)]

    @classmethod
    def stored(
        cls, context: Context, step: Gather, failed: int, only_page: str | None, decoder: Decoder
    ) -> Self:
        def read(page: int) -> list[Any]:
            entries = json.loads(only_page or "null") or context.read(children.read_pages, (step, page))
            if entries is None:
                raise NotFound(f"The results of step {step.name!r} have been removed with job {step.id}.")
            return entries

        failed_pages = children.failed_pages(context.address, step) if failed else []
        return cls(step.name, step.size, failed_pages, read, decoder)

    @classmethod
    def inline(cls, name: str, entries: list[Any], decoder: Decoder) -> Self:
        pages = [entries[start : start + PAGE] for start in range(0, len(entries), PAGE)]
        counts = (sum(isinstance(entry, dict) for entry in page) for page in pages)
        failed_pages = [(page, count) for page, count in enumerate(counts) if count]
        return cls(name, len(entries), failed_pages, pages.__getitem__, decoder)

    def read_all(self) -> None:
        self._read = [self._read(page) for page in range(len(self._sizes))].__getitem__

    def results(self, return_exceptions: bool) -> Sequence[Any]:
        if self._failed_pages and not return_exceptions:
            raise self._error(_sequence([count for _, count in self._failed_pages], self._failures))
        return _sequence(self._sizes, self._results)

    def _results(self, page: int) -> list[Any]:
        return [
            self._error([ChildFailure(position, **entry)])
            if isinstance(entry, dict)
            else self._decoder(entry[0])(entry[1])
            for position, entry in enumerate(self._read(page), page * PAGE)
        ]

    def _failures(self, nth: int) -> list[ChildFailure]:
        page = self._failed_pages[nth][0]
        entries = enumerate(self._read(page), page * PAGE)
        return [ChildFailure(position, **entry) for position, entry in entries if isinstance(entry, dict)]

    def _error(self, failures: Sequence[ChildFailure]) -> ChildFailed:
        first = failures[0]
        which = f"Child {first.position}" if first.id is None else f"Child {first.position} (job {first.id})"
        others = f" So did {len(failures) - 1:,} more." if len(failures) > 1 else ""
        reason = tracebacks.summary(first.error, first.error_type).rstrip(".")
        return ChildFailed(f"{which} of step {self._name!r} failed: {reason}.{others}", failures)
