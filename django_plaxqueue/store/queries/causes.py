"""Dead letters, grouped by queue, task and exception."""

from dataclasses import dataclass
from datetime import datetime

from django_plaxqueue.store.queries.filters import (
    ERROR,
    QUEUE_MATCHES,
    TASK,
    TENANT_MATCHES,
    JobFilter,
    cause_matches,
)
from django_plaxqueue.store.queries.scopes import IN_QUEUE, JOBS, SCOPE, QueueName, read_by_index
from django_plaxqueue.store.statements import first_of_each


@dataclass(frozen=True, slots=True)
class Cause(QueueName):
    task: str
    error_type: str
    first_seen: datetime
    last_seen: datetime
    last_id: int


_EACH = first_of_each(
    JOBS, "status = 'dead' AND primitive_id = scope.id", ("queue", TASK, ERROR), "completed_at"
)
#: A query for the causes that match the filter, and the condition for the jobs of one of them.
CAUSES = f"""
    SELECT scope.id, "group", name, g0::text AS queue, g1 AS task, g2 AS error
    FROM scope, LATERAL {_EACH} AS each WHERE {cause_matches("g1", "g2")}"""
OF_CAUSE = f"status = 'dead' AND {TASK} = listed.task AND {ERROR} = listed.error AND {TENANT_MATCHES}"

RECENT_FIRST = f"""
    WITH {SCOPE}
    SELECT listed.id, "group", name, queue, task, error, (
        SELECT completed_at FROM plaxqueue_job WHERE {IN_QUEUE} AND {OF_CAUSE} ORDER BY completed_at LIMIT 1
    ), latest.* FROM ({CAUSES}) AS listed, LATERAL (
        SELECT completed_at, id FROM plaxqueue_job WHERE {IN_QUEUE} AND {OF_CAUSE}
        ORDER BY completed_at DESC, id DESC LIMIT 1
    ) AS latest WHERE {QUEUE_MATCHES} ORDER BY latest.completed_at DESC, latest.id DESC"""

DETAILS = f"""
    SELECT (
        SELECT count(*) FROM (
            SELECT FROM plaxqueue_job WHERE {IN_QUEUE} AND {OF_CAUSE}
            ORDER BY completed_at LIMIT %(cap)s::bigint
        ) AS capped
    ), (SELECT last_error FROM plaxqueue_job WHERE id = listed.last)
    FROM unnest(
        %(ids)s::uuid[], %(queues)s::text[], %(tasks)s::text[], %(errors)s::text[], %(lasts)s::bigint[]
    ) WITH ORDINALITY AS listed (id, queue, task, error, last, position) ORDER BY position"""


def matching(wanted: JobFilter) -> list[Cause]:
    """The most recent first."""
    return [Cause(*row) for row in read_by_index(wanted.scope.using, RECENT_FIRST, wanted.params())]


def details(
    using: str, causes: list[Cause], cap: int | None, tenant: str | None = None
) -> list[tuple[int, str | None]]:
    """For each cause, how many jobs it has, up to `cap`, and the latest one's error."""
    fields = {"ids": "primitive_id", "queues": "queue", "tasks": "task", "errors": "error_type"}
    params = {name: [getattr(cause, field) for cause in causes] for name, field in fields.items()}
    return read_by_index(
        using, DETAILS, {**params, "lasts": [each.last_id for each in causes], "cap": cap, "tenant": tenant}
    )
