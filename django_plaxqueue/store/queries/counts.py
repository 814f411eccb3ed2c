"""Exact counts of a primitive's jobs, by queue."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django_plaxqueue.store.db.database import compiled, execute
from django_plaxqueue.store.primitives import MINE, Place
from django_plaxqueue.store.queries import read
from django_plaxqueue.store.statements import HELD, NOW
from django_plaxqueue.values.scalars import STATUSES, site_time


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


def queues(place: Place, also: Iterable[str] = ()) -> list[QueueStats]:
    """The queues that have jobs, a hold or limits, and `also` these, by name."""
    scope = read.jobs(place.using, primitive_id=place.primitive)
    parts = []
    for status in STATUSES:
        # Each part reads only the columns that its index has.
        run_at = "run_at" if status == "ready" else "NULL::timestamptz"
        columns = ("queue", "run_at") if status == "ready" else ("queue",)
        parts += [
            f"""SELECT queue, '{status}', count(*), min({run_at}), count(*) FILTER (WHERE {run_at} > {NOW})
                FROM ({compiled(part.values(*columns))}) AS part GROUP BY queue"""
            for part in read.by_index(scope, status)
        ]
    parts += [
        f"""SELECT queue, CASE WHEN {HELD} THEN 'held' END, 0, NULL, 0 FROM plaxqueue_queue_state
            WHERE {MINE} AND ({HELD} OR limits <> '{{}}')""",
        "SELECT unnest(%(also)s::text[]), NULL, 0, NULL, 0",
    ]
    totals = ", ".join(
        f"sum(CASE WHEN kind = '{status}' THEN jobs ELSE 0 END)::bigint" for status in STATUSES
    )
    sql = f"""
        SELECT queue, {totals}, min(first) FILTER (WHERE first <= {NOW}), sum(later)::bigint,
            bool_or(kind = 'held') IS TRUE
        FROM ({" UNION ALL ".join(parts)}) AS counted (queue, kind, jobs, first, later)
        GROUP BY queue ORDER BY queue COLLATE "C"
    """
    rows = execute(place.using, sql, place.params(also=list(also)))
    return [
        QueueStats(queue, ready, leased, done, dead, oldest and site_time(oldest), delayed, held)
        for queue, ready, leased, done, dead, oldest, delayed, held in rows
    ]
