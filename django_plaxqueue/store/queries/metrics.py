"""The state of many queues at once. The cost follows the number of queues, never the number of jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django_plaxqueue import conf
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.store.queries.scopes import (
    CLAIM_RANGES,
    GIVEN_QUEUES,
    IN_QUEUE,
    QUEUES_WITH,
    QUEUES_WITH_SETTINGS,
    RANKS,
    SCOPE,
    QueueName,
    Scope,
    claim_ranges,
    given_queues,
    read_by_index,
)
from django_plaxqueue.store.statements import HELD, NOW, from_now
from django_plaxqueue.values.records import CANCELLED, UNKNOWN_TASK
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE

#: For this many seconds a dead letter is new, and a lost lease or an unknown task is recent.
NEW = 3600
RECENT = 600


@dataclass(frozen=True, slots=True)
class QueueSummary(QueueName):
    """A queue's state, as far as single index look-ups can tell it."""

    now: datetime
    paused: bool
    held: bool
    held_until: datetime | None
    #: Since when the oldest plain job, and the oldest task, has been due or without a live lease.
    job_due: datetime | None
    task_due: datetime | None
    #: When a consumer was last heard of.
    active_at: datetime | None
    first_new_dead: datetime | None
    last_error_type: str | None
    lost: int
    lost_since: datetime | None
    unknown_since: datetime | None
    #: The recent waits, as the text of a histogram.
    waits: str | None
    #: What configure() has stored, as JSON.
    limits: str | None

    @property
    def due_since(self) -> datetime | None:
        return min(filter(None, (self.job_due, self.task_due)), default=None)


@dataclass(frozen=True, slots=True)
class Totals(QueueName):
    """How many attempts have ended in each way. Purges take nothing off."""

    done: int
    retry: int
    dead: int
    lost: int
    unknown: int


_NEW_DEAD = f"""FROM plaxqueue_job WHERE {IN_QUEUE} AND status = 'dead'
    AND completed_at > {from_now(str(-NEW))} AND error_type IS DISTINCT FROM '{CANCELLED}'
    ORDER BY completed_at"""


_OTHERS = " UNION ".join(
    [
        *QUEUES_WITH.values(),
        # A queue whose handler deletes its jobs is still worth a chart.
        f"""SELECT scope.id, queue FROM scope JOIN plaxqueue_rollup ON primitive_id = scope.id
            WHERE step = 0 AND expires_at > {from_now(str(rollups.TOTALS_KEPT - 8 * 86_400))}""",
        QUEUES_WITH_SETTINGS,
        f"SELECT id, unnest(%(configured)s::text[]) FROM scope WHERE id = '{DEFAULT_PRIMITIVE}'",
    ]
)

#: A job that its tenant's hold or rate keeps back is not overdue.
_TENANT_MAY_RUN = f"""EXISTS (SELECT FROM plaxqueue_turn WHERE {IN_QUEUE} AND due_at <= {NOW})
    AND NOT EXISTS (SELECT FROM plaxqueue_tenant_state WHERE {IN_QUEUE} AND tenant = job.tenant AND {HELD})"""

SUMMARIES = f"""
    WITH {SCOPE}, {RANKS}, listed AS (
        SELECT id, queue, min(due) FILTER (WHERE NOT is_task) AS job, min(due) FILTER (WHERE is_task) AS task
        FROM (
            SELECT id, queue, is_task, CASE WHEN first <= {NOW} THEN first END AS due
            FROM ({CLAIM_RANGES}) AS ranges
            UNION ALL SELECT *, NULL, NULL FROM ({_OTHERS}) AS others
        ) AS found WHERE %(queue)s::text IS NULL OR queue = %(queue)s::text GROUP BY id, queue
    )
    SELECT listed.id, "group", name, listed.queue, {NOW}, paused,
        {HELD} IS TRUE, CASE WHEN {HELD} THEN held_until END,
        least(listed.job, stuck.job), least(listed.task, stuck.task),
        greatest(recent.active_at, (
            SELECT {NOW} FROM plaxqueue_job
            WHERE {IN_QUEUE} AND status = 'leased' AND lease_until > {NOW} LIMIT 1
        )),
        (SELECT completed_at {_NEW_DEAD} LIMIT 1), (SELECT error_type {_NEW_DEAD} DESC LIMIT 1),
        coalesce(lost, 0), lost_since, unknown_since,
        CASE WHEN least(listed.job, listed.task) IS NOT NULL THEN {rollups.added("waits")}::text END,
        state.limits::text
    FROM listed JOIN scope USING (id)
    LEFT JOIN LATERAL (
        SELECT * FROM plaxqueue_queue_state WHERE {IN_QUEUE} LIMIT 1
    ) AS state ON true,
    LATERAL (
        SELECT min(due) FILTER (WHERE NOT is_task) AS job, min(due) FILTER (WHERE is_task) AS task FROM (
            (SELECT is_task, lease_until AS due FROM plaxqueue_job WHERE {IN_QUEUE} AND status = 'leased'
                ORDER BY lease_until LIMIT 1)
            UNION ALL
            SELECT is_task, run_at FROM (
                SELECT is_task, run_at, parked_for, tenant FROM plaxqueue_job WHERE {IN_QUEUE} AND parked
                ORDER BY concurrency_key, run_at LIMIT 20
            ) AS job WHERE parked_for IS DISTINCT FROM 'tenant' OR {_TENANT_MAY_RUN}
        ) AS firsts WHERE due <= {NOW}
    ) AS stuck,
    LATERAL (
        SELECT max(start) + interval '1 minute' AS active_at, sum(lost)::bigint AS lost,
            min(start) FILTER (WHERE lost > 0) AS lost_since,
            min(start) FILTER (WHERE unknown > 0) AS unknown_since, array_agg(waits) AS waits
        FROM plaxqueue_rollup WHERE step = 60 AND {IN_QUEUE} AND start > {from_now(str(-RECENT))}
    ) AS recent
    ORDER BY listed.id <> '{DEFAULT_PRIMITIVE}', "group", name, listed.queue"""

UNKNOWN = f"""
    WITH {RANKS}
    SELECT array_agg(DISTINCT task) FILTER (WHERE error_type = '{UNKNOWN_TASK}'),
        count(task) = %(cap)s::bigint
    FROM {GIVEN_QUEUES} LEFT JOIN LATERAL (
        SELECT task, error_type FROM plaxqueue_job
        WHERE {IN_QUEUE} AND {claim_ranges()[1]} LIMIT %(cap)s::bigint
    ) AS waiting ON true GROUP BY position ORDER BY position"""

TOTALS = f"""
    WITH {SCOPE} SELECT scope.id, "group", name, queue, {", ".join(rollups.OUTCOMES)}
    FROM scope JOIN plaxqueue_rollup ON primitive_id = scope.id AND step = 0 ORDER BY 2, 3, 4"""

ACTIVITY = f"""
    WITH {SCOPE} SELECT {rollups.AGE}, sum(done)::bigint, sum(retry + dead + lost)::bigint
    FROM plaxqueue_rollup
    WHERE step = {rollups.FINEST} AND primitive_id IN (SELECT id FROM scope) GROUP BY 1"""

#: For each key of RETENTION, the table or partial index whose size tells how much is kept.
KEPT_IN = {
    "done": "plaxqueue_job_done",
    "dead": "plaxqueue_job_dead",
    "archive": "plaxqueue_archived_job",
    "audit": "plaxqueue_audit_entry",
}


def summaries(scope: Scope, queue: str | None = None) -> list[QueueSummary]:
    """Every queue in the scope that has jobs, settings or recent history."""
    params = scope.params(queue=queue, configured=list(conf.settings().queues))
    return [QueueSummary(*row) for row in read_by_index(scope.using, SUMMARIES, params)]


def unknown_tasks(using: str, queues: Sequence[QueueName]) -> list[tuple[list[str] | None, bool]]:
    """For each queue the names that were given back, among its first tasks, and whether it has more."""
    return read_by_index(using, UNKNOWN, {**given_queues([queue.key for queue in queues]), "cap": 1000})


def totals(scope: Scope) -> list[Totals]:
    return [Totals(*row) for row in execute(scope.using, TOTALS, scope.params())]


def activity(scope: Scope) -> rollups.Throughput:
    """The throughput of all the scope's queues together."""
    return rollups.throughput(execute(scope.using, ACTIVITY, scope.params()))


def sizes(using: str) -> dict[str, int]:
    """PostgreSQL's own estimate of the rows that each kind of retention would look after."""
    sql = """SELECT (SELECT reltuples::bigint FROM pg_class WHERE oid = name::regclass)
        FROM unnest(%(names)s::text[]) AS name"""
    rows = execute(using, sql, {"names": list(KEPT_IN.values())})
    return {kind: size for kind, (size,) in zip(KEPT_IN, rows, strict=True)}
