"""What a bulk action reads of the done or dead jobs of many queues."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.queries.filters import JOB_MATCHES, QUEUE_MATCHES, JobFilter
from django_plaxqueue.store.queries.scopes import JOBS, QUEUES_WITH, SCOPE, QueueName, read_by_index
from django_plaxqueue.values.records import CANCELLED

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


class Affected(NamedTuple):
    queue: QueueName
    jobs: int
    #: How many of them were cancelled.
    cancelled: int
    last_id: int


def affected(wanted: JobFilter, before: datetime, last_id: int) -> list[Affected]:
    """Exactly how many jobs an action would change in each queue, the most first. It reads them all."""
    status = "done" if wanted.status == "done" else "dead"
    cancelled = f"count(*) FILTER (WHERE error_type = '{CANCELLED}')" if status == "dead" else "0"
    sql = f"""
        WITH {SCOPE} SELECT primitive_id, "group", name, queue, jobs, cancelled, last FROM scope JOIN (
            SELECT primitive_id, queue, count(*) AS jobs, {cancelled} AS cancelled, max(id) AS last
            FROM plaxqueue_job WHERE status = '{status}' AND completed_at <= %(before)s
                AND id + 0 <= %(last)s::bigint AND {JOB_MATCHES} GROUP BY 1, 2
        ) AS counted ON primitive_id = id ORDER BY jobs DESC, 2, 3, 4"""
    rows = execute(wanted.scope.using, sql, wanted.params(before=before, last=last_id))
    return [Affected(QueueName(*row[:4]), *row[4:]) for row in rows]


def chunks(
    finished: "JobQuerySet", columns: Sequence[str], size: int = 500
) -> Iterator[list[dict[str, Any]]]:
    """The jobs in the order in which they finished. No transaction or cursor stays open between chunks."""
    rest = finished = finished.order_by("completed_at", "id")
    while rows := list(rest.values(*columns)[:size]):
        cursor = read.write_cursor([rows[-1]["completed_at"], rows[-1]["id"]])
        yield rows
        rest = read.past(finished, "completed_at", *read.read_cursor(cursor, 2))
