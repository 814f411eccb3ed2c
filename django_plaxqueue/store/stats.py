"""The state of many queues at once. The cost follows the number of queues, never the number of jobs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction

from django_plaxqueue import conf
from django_plaxqueue.store import rollups
from django_plaxqueue.store.database import connection_for, execute
from django_plaxqueue.store.rollups import ASKED, asked
from django_plaxqueue.store.statements import HELD, NOW, first_of_each, from_now
from django_plaxqueue.values.records import CANCELLED, UNKNOWN_TASK
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE

#: For this many seconds a dead letter is new, and a lost lease or an unknown task is recent.
NEW = 3600
RECENT = 600


class Scope(NamedTuple):
    """The primitives of a database: all, those of a group, or one by its name or id."""

    using: str
    group: str | None = None
    primitive: str | UUID | None = None

    def params(self, **more: Any) -> dict[str, Any]:
        id, name = (self.primitive, None) if isinstance(self.primitive, UUID) else (None, self.primitive)
        return {"group": self.group, "id": id, "name": name, **more}


@dataclass(frozen=True, slots=True)
class Named:
    """A queue, and the primitive that it is in."""

    primitive_id: UUID
    group: str
    primitive: str
    queue: str

    @property
    def key(self) -> tuple[UUID, str]:
        return self.primitive_id, self.queue

    def __str__(self) -> str:
        if self.primitive_id == DEFAULT_PRIMITIVE:
            return self.queue
        return f"{self.group}/{self.primitive}/{self.queue}"


@dataclass(frozen=True, slots=True)
class Standing(Named):
    """What one index probe each can tell of a queue."""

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

    @property
    def due_since(self) -> datetime | None:
        return min(filter(None, (self.job_due, self.task_due)), default=None)


@dataclass(frozen=True, slots=True)
class Totals(Named):
    """How many attempts have ended in each way. Purges take nothing off."""

    done: int
    retry: int
    dead: int
    lost: int
    unknown: int


RANK = "(priority * -1)"
IN_LINE = "status = 'ready' AND NOT parked"
RANKS = f"""ranks AS MATERIALIZED (
    SELECT g0 AS rank FROM {first_of_each("plaxqueue_job", IN_LINE, (RANK,), "primitive_id")} AS each)"""
SCOPE = f"""scope AS MATERIALIZED (
    SELECT * FROM (
        SELECT id, "group", name, paused FROM plaxqueue_primitive
        UNION ALL
        SELECT '{DEFAULT_PRIMITIVE}', '{DEFAULT_NAME}', '{DEFAULT_NAME}', false
        WHERE NOT EXISTS (SELECT FROM plaxqueue_primitive WHERE id = '{DEFAULT_PRIMITIVE}')
    ) AS every WHERE (%(group)s::text IS NULL OR "group" = %(group)s::text)
        AND (%(name)s::text IS NULL OR name = %(name)s::text) AND (%(id)s::uuid IS NULL OR id = %(id)s::uuid))"""

_LISTED = "primitive_id = listed.id AND queue = listed.queue"
_ASKED = "primitive_id = asked.id AND queue = asked.name"
_NEW_DEAD = f"""FROM plaxqueue_job WHERE {_LISTED} AND status = 'dead'
    AND completed_at > {from_now(str(-NEW))} AND error_type IS DISTINCT FROM '{CANCELLED}' ORDER BY completed_at"""


def queues_of(table: str, where: str, then: str) -> str:
    """A query for the primitive and queue of the scope's rows, along an index on those two and `then`."""
    hop = first_of_each(table, f"{where} AND primitive_id = scope.id", ("queue",), then)
    return f"SELECT scope.id, g0 AS queue FROM scope, LATERAL {hop} AS each"


_LANES = first_of_each(
    "plaxqueue_job",
    f"{IN_LINE} AND {RANK} = rank AND primitive_id = scope.id",
    ("queue", "is_task"),
    "run_at",
)
_OTHERS = " UNION ".join(
    [
        queues_of("plaxqueue_job", "parked", "concurrency_key"),
        queues_of("plaxqueue_job", "status = 'leased'", "lease_until"),
        queues_of("plaxqueue_job", "status = 'done'", "completed_at"),
        queues_of("plaxqueue_job", "status = 'dead'", "completed_at"),
        # A queue whose handler deletes its jobs is still worth a chart.
        f"""SELECT scope.id, queue FROM scope JOIN plaxqueue_rollup ON primitive_id = scope.id
            WHERE step = 0 AND expires_at > {from_now(str(rollups.TOTALS_KEPT - 8 * 86_400))}""",
        f"""SELECT scope.id, queue FROM scope JOIN plaxqueue_queue_state ON primitive_id = scope.id
            WHERE {HELD} OR limits <> '{{}}'""",
        f"SELECT id, unnest(%(configured)s::text[]) FROM scope WHERE id = '{DEFAULT_PRIMITIVE}'",
    ]
)

SURVEY = f"""
    WITH {SCOPE}, {RANKS}, listed AS (
        SELECT id, queue, min(due) FILTER (WHERE NOT is_task) AS job, min(due) FILTER (WHERE is_task) AS task
        FROM (
            SELECT scope.id, g0::text AS queue, g1 AS is_task, CASE WHEN first <= {NOW} THEN first END AS due
            FROM scope, ranks, LATERAL {_LANES} AS lane
            UNION ALL SELECT *, NULL, NULL FROM ({_OTHERS}) AS others
        ) AS found WHERE %(queue)s::text IS NULL OR queue = %(queue)s::text GROUP BY id, queue
    )
    SELECT listed.id, "group", name, listed.queue, {NOW}, paused, state.held IS NOT NULL, state.held_until,
        least(listed.job, stuck.job), least(listed.task, stuck.task),
        greatest(recent.active_at, (
            SELECT {NOW} FROM plaxqueue_job WHERE {_LISTED} AND status = 'leased' AND lease_until > {NOW} LIMIT 1
        )),
        (SELECT completed_at {_NEW_DEAD} LIMIT 1), (SELECT error_type {_NEW_DEAD} DESC LIMIT 1),
        coalesce(lost, 0), lost_since, unknown_since,
        CASE WHEN least(listed.job, listed.task) IS NOT NULL THEN {rollups.added("waits")}::text END
    FROM listed JOIN scope USING (id)
    LEFT JOIN LATERAL (SELECT * FROM plaxqueue_queue_state WHERE {_LISTED} AND {HELD} LIMIT 1) AS state ON true,
    LATERAL (
        SELECT min(due) FILTER (WHERE NOT is_task) AS job, min(due) FILTER (WHERE is_task) AS task FROM (
            (SELECT is_task, lease_until AS due FROM plaxqueue_job WHERE {_LISTED} AND status = 'leased'
                ORDER BY lease_until LIMIT 1)
            UNION ALL
            (SELECT is_task, run_at FROM plaxqueue_job WHERE {_LISTED} AND parked
                ORDER BY concurrency_key, run_at LIMIT 20)
        ) AS firsts WHERE due <= {NOW}
    ) AS stuck,
    LATERAL (
        SELECT max(start) + interval '1 minute' AS active_at, sum(lost)::bigint AS lost,
            min(start) FILTER (WHERE lost > 0) AS lost_since,
            min(start) FILTER (WHERE unknown > 0) AS unknown_since, array_agg(waits) AS waits
        FROM plaxqueue_rollup WHERE step = 60 AND {_LISTED} AND start > {from_now(str(-RECENT))}
    ) AS recent
    ORDER BY listed.id <> '{DEFAULT_PRIMITIVE}', "group", name, listed.queue"""


def _count(*wheres: str) -> str:
    parts = " UNION ALL ".join(f"(SELECT FROM plaxqueue_job WHERE {_ASKED} AND {where})" for where in wheres)
    return f"(SELECT count(*) FROM ({parts} LIMIT %(cap)s::bigint) AS capped)"


def _in_line(when: str = "true") -> list[str]:
    ranked = f"{IN_LINE} AND {RANK} = ANY(ARRAY(TABLE ranks)) AND {when}"
    return [f"{ranked} AND is_task = false", f"{ranked} AND is_task = true"]


# The jobs behind keys are not in order of time, so the first of them stand for all.
COUNTS = f"""
    WITH {RANKS}
    SELECT {_count(*_in_line(f"run_at <= {NOW}"))} + behind.due,
        {_count(*_in_line(f"run_at > {NOW}"))} + behind.delayed,
        {_count("status = 'leased'")}, {_count("status = 'dead'")}
    FROM {ASKED}, LATERAL (
        SELECT count(*) FILTER (WHERE run_at <= {NOW}) AS due, count(*) FILTER (WHERE run_at > {NOW}) AS delayed
        FROM (SELECT run_at FROM plaxqueue_job WHERE {_ASKED} AND parked LIMIT %(cap)s::bigint) AS capped
    ) AS behind ORDER BY position"""

UNKNOWN = f"""
    WITH {RANKS}
    SELECT array_agg(DISTINCT task) FILTER (WHERE error_type = '{UNKNOWN_TASK}'), count(task) = %(cap)s::bigint
    FROM {ASKED} LEFT JOIN LATERAL (
        SELECT task, error_type FROM plaxqueue_job WHERE {_ASKED} AND {_in_line()[1]} LIMIT %(cap)s::bigint
    ) AS waiting ON true GROUP BY position ORDER BY position"""

TOTALS = f"""
    WITH {SCOPE} SELECT scope.id, "group", name, queue, {", ".join(rollups.OUTCOMES)}
    FROM scope JOIN plaxqueue_rollup ON primitive_id = scope.id AND step = 0 ORDER BY 2, 3, 4"""

#: For each key of RETENTION, the table or partial index whose size tells how much is kept.
KEPT_IN = {
    "done": "plaxqueue_job_done",
    "dead": "plaxqueue_job_dead",
    "archive": "plaxqueue_archived_job",
    "audit": "plaxqueue_audit_entry",
}

STEER = """SELECT set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true), set_config('max_parallel_workers_per_gather', '0', true)"""


@contextmanager
def along_indexes(using: str) -> Iterator[None]:
    """Read by index whatever the statistics say, and spend no time on compiling a large plan."""
    connection_for(using)
    with transaction.atomic(using):
        execute(using, STEER, replan=False)
        yield
        # The settings would otherwise last as long as a transaction around this one.
        transaction.set_rollback(True, using)


def probe(using: str, sql: str, params: dict[str, Any]) -> list[tuple[Any, ...]]:
    with along_indexes(using):
        return execute(using, sql, params)


def survey(scope: Scope, queue: str | None = None) -> list[Standing]:
    """Every queue in the scope that has jobs, settings or recent history."""
    params = scope.params(queue=queue, configured=list(conf.settings().queues))
    return [Standing(*row) for row in probe(scope.using, SURVEY, params)]


def counts(using: str, queues: Sequence[Named], cap: int | None) -> list[tuple[int, ...]]:
    """For each queue its ready, delayed, leased and dead jobs, each counted up to `cap`."""
    rows = probe(using, COUNTS, {**asked([queue.key for queue in queues]), "cap": cap})
    return [tuple(min(count, cap or count) for count in row) for row in rows]


def unknown_tasks(using: str, queues: Sequence[Named]) -> list[tuple[list[str] | None, bool]]:
    """For each queue the names that were given back, among its first tasks, and whether it has more."""
    return probe(using, UNKNOWN, {**asked([queue.key for queue in queues]), "cap": 1000})


def paused(scope: Scope) -> list[tuple[UUID, str, str]]:
    sql = f'WITH {SCOPE} SELECT id, "group", name FROM scope WHERE paused ORDER BY 2, 3'
    return execute(scope.using, sql, scope.params())


def totals(scope: Scope) -> list[Totals]:
    return [Totals(*row) for row in execute(scope.using, TOTALS, scope.params())]


def sizes(using: str) -> dict[str, int]:
    """PostgreSQL's own estimate of the rows that each kind of retention would look after."""
    sql = """SELECT (SELECT reltuples::bigint FROM pg_class WHERE oid = name::regclass)
        FROM unnest(%(names)s::text[]) AS name"""
    rows = execute(using, sql, {"names": list(KEPT_IN.values())})
    return {kind: size for kind, (size,) in zip(KEPT_IN, rows, strict=True)}
