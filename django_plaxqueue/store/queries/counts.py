"""Counting jobs. Every count is by queue and by state, and each state is read along its own index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django_plaxqueue.store.queries.filters import DELAYED, DUE, WAITING
from django_plaxqueue.store.queries.scopes import (
    CLAIM_RANGES,
    GIVEN_QUEUES,
    IN_QUEUE,
    QUEUES_WITH,
    QUEUES_WITH_SETTINGS,
    RANKS,
    SCOPE,
    Scope,
    claim_ranges,
    given_queues,
    read_by_index,
)
from django_plaxqueue.store.statements import HELD, NOW, Address
from django_plaxqueue.values.scalars import site_time


class Count(NamedTuple):
    #: Due, or with an expired lease.
    visible: int
    in_flight: int


@dataclass(frozen=True, slots=True)
class QueueStats:
    queue: str
    ready: int
    leased: int
    done: int
    dead: int
    #: The earliest `run_at` of the ready jobs that are due.
    oldest_ready_at: datetime | None
    #: Those of the ready jobs that are not due yet.
    delayed: int
    held: bool
    #: Those of the ready jobs that are workflows, and wait for children, an event or the end of a sleep.
    waiting: int = 0


def _rows(where: str, column: str = "") -> str:
    return f"SELECT {column} FROM plaxqueue_job WHERE {IN_QUEUE} AND {where}"


def _ready(when: str, column: str = "") -> str:
    # Parked jobs are not indexed by time. Under a cap, the first of them stand for all.
    parked = f"SELECT {column} FROM ({_rows('parked', 'run_at')} LIMIT %(cap)s::bigint) AS job WHERE {when}"
    return " UNION ALL ".join([*(_rows(f"{where} AND {when}", column) for where in claim_ranges()), parked])


def _count(rows: str) -> str:
    return f"(SELECT count(*) FROM ({rows} LIMIT %(cap)s::bigint) AS capped)"


#: What can be asked of a queue.
FIGURES = {
    "due": _count(_ready(DUE)),
    "delayed": _count(_ready(DELAYED)),
    "waiting": _count(_ready(WAITING)),
    "leased": _count(_rows("status = 'leased'")),
    "lease_expired": _count(_rows(f"status = 'leased' AND lease_until <= {NOW}")),
    "done": _count(_rows("status = 'done'")),
    "dead": _count(_rows("status = 'dead'")),
    "oldest_due": f"(SELECT min(run_at) FROM ({_ready(DUE, 'run_at')}) AS due)",
    "held": f"EXISTS (SELECT FROM plaxqueue_queue_state WHERE {IN_QUEUE} AND {HELD})",
}

_UNFINISHED = [
    f"SELECT id, queue FROM ({CLAIM_RANGES}) AS ranges",
    QUEUES_WITH["parked"],
    QUEUES_WITH["leased"],
]
_OTHERS = [QUEUES_WITH["done"], QUEUES_WITH["dead"], QUEUES_WITH_SETTINGS]
_FOR_COUNT = ("due", "leased", "lease_expired")


def count(
    using: str, queues: Sequence[tuple[UUID, str]], figures: Sequence[str], cap: int | None = None
) -> list[tuple[Any, ...]]:
    """Some of FIGURES for each of these queues, in order. Each count stops at `cap`."""
    sql = f"WITH {RANKS} SELECT {_columns(figures)} FROM {GIVEN_QUEUES} ORDER BY position"
    return read_by_index(using, sql, {**given_queues(queues), "cap": cap})


def of_queue(address: Address) -> Count:
    return _total(count(address.using, [(address.primitive, address.queue)], _FOR_COUNT))


def of_primitive(address: Address) -> Count:
    return _total([row[1:] for row in _count_all(address, _UNFINISHED, _FOR_COUNT)])


def queues(address: Address, also: Iterable[str] = ()) -> list[QueueStats]:
    """The queues that have jobs, a hold or limits, and `also` these, by name."""
    figures = ("due", "delayed", "leased", "done", "dead", "oldest_due", "held", "waiting")
    rows = _count_all(address, _UNFINISHED + _OTHERS, figures, also)
    return [
        QueueStats(
            queue,
            due + delayed + waiting,
            leased,
            done,
            dead,
            oldest and site_time(oldest),
            delayed,
            held,
            waiting,
        )
        for queue, due, delayed, leased, done, dead, oldest, held, waiting in rows
    ]


def _count_all(
    address: Address, finders: list[str], figures: Sequence[str], also: Iterable[str] = ()
) -> list[tuple[Any, ...]]:
    """The name and figures of each queue that one of the queries finds, as of one moment."""
    scope = Scope(address.using, primitive=address.primitive)
    listed = " UNION ".join([*finders, "SELECT %(id)s::uuid, unnest(%(also)s::text[])"])
    sql = f"""
        WITH {SCOPE}, {RANKS}
        SELECT queue, {_columns(figures)} FROM ({listed}) AS listed ORDER BY queue COLLATE "C"
    """
    return read_by_index(address.using, sql, scope.params(also=list(also), cap=None))


def _columns(figures: Sequence[str]) -> str:
    return ", ".join(FIGURES[name] for name in figures)


def _total(rows: Sequence[tuple[int, ...]]) -> Count:
    visible = sum(due + expired for due, _, expired in rows)
    return Count(visible, sum(leased - expired for _, leased, expired in rows))
