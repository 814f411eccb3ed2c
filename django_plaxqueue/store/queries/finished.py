"""What a bulk action reads of the done or dead jobs of many queues."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING
from uuid import UUID

from django.db.models import TextField
from django.db.models.functions import Cast

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.queries import read
from django_plaxqueue.store.queries.filters import JOB_MATCHES, QUEUE_MATCHES, JobFilter
from django_plaxqueue.store.queries.scopes import JOBS, QUEUES_WITH, SCOPE, QueueName, read_by_index

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

_QUEUES_OF_IDS = (
    f"SELECT primitive_id AS id, queue FROM {JOBS} WHERE id = ANY(%(ids)s::bigint[]) AND {JOB_MATCHES}"
)


def queues(wanted: JobFilter) -> list[tuple[UUID, str]]:
    """In a fixed order, the queues that may hold matching jobs."""
    listed = QUEUES_WITH[wanted.status or "dead"] if wanted.ids is None else _QUEUES_OF_IDS
    sql = f"WITH {SCOPE} SELECT DISTINCT id, queue FROM ({listed}) AS listed WHERE {QUEUE_MATCHES}"
    return sorted(read_by_index(wanted.scope.using, sql, wanted.params()))


def affected(wanted: JobFilter, before: datetime) -> list[tuple[QueueName, int]]:
    """Exactly how many jobs an action would change in each queue, the most first. It reads them all."""
    status = "done" if wanted.status == "done" else "dead"
    sql = f"""
        WITH {SCOPE} SELECT id, "group", name, queue, jobs FROM scope JOIN (
            SELECT primitive_id AS id, queue, count(*) AS jobs FROM plaxqueue_job
            WHERE status = '{status}' AND completed_at <= %(before)s AND {JOB_MATCHES} GROUP BY 1, 2
        ) AS counted USING (id) ORDER BY jobs DESC, 2, 3, 4"""
    rows = execute(wanted.scope.using, sql, wanted.params(before=before))
    return [(QueueName(*row[:4]), row[4]) for row in rows]


def bodies(finished: "JobQuerySet", size: int = 500) -> Iterator[str]:
    """Each body on a line, as it is stored. No transaction or cursor stays open between the chunks."""
    rest = finished = finished.order_by("completed_at", "id")
    while rows := list(rest.values_list(Cast("body", TextField()), "completed_at", "id")[:size]):
        yield "".join(f"{body}\n" for body, *_ in rows)
        rest = read.past(finished, "completed_at", *read.read_cursor(read.write_cursor(rows[-1][1:]), 2))
