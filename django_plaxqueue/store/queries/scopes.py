"""Finding the queues of many primitives, with one index look-up for each queue and no scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction

from django_plaxqueue.store.db.database import connection_for, execute
from django_plaxqueue.store.statements import HELD, first_of_each
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE


class Scope(NamedTuple):
    """The primitives of a database: all, those of a group, or one by its name or id."""

    using: str
    group: str | None = None
    primitive: str | UUID | None = None

    @property
    def narrowed(self) -> bool:
        return bool(self.group or self.primitive)

    def params(self, **more: Any) -> dict[str, Any]:
        id, name = (self.primitive, None) if isinstance(self.primitive, UUID) else (None, self.primitive)
        return {"group": self.group, "id": id, "name": name, **more}


@dataclass(frozen=True, slots=True)
class QueueName:
    """A queue, and the primitive that it is in."""

    primitive_id: UUID
    group: str
    primitive: str
    queue: str

    @property
    def key(self) -> tuple[UUID, str]:
        return self.primitive_id, self.queue

    @property
    def full(self) -> str:
        return f"{self.group}/{self.primitive}/{self.queue}"

    def __str__(self) -> str:
        return label(self.primitive_id, f"{self.group}/{self.primitive}", self.queue)


def label(id: UUID, primitive: str, queue: str) -> str:
    """A queue's full name. Most sites have only the default primitive, so that goes unsaid."""
    return queue if id == DEFAULT_PRIMITIVE else f"{primitive}/{queue}"


JOBS = "plaxqueue_job"
RANK = "(priority * -1)"
IN_CLAIM_INDEX = "status = 'ready' AND NOT parked"
#: A statement about many queues calls each of them `listed`. This is the condition for its rows.
IN_QUEUE = "primitive_id = listed.id AND queue = listed.queue"
#: The queues that were passed with given_queues(), numbered from 1.
GIVEN_QUEUES = (
    "unnest(%(primitives)s::uuid[], %(queues)s::text[]) WITH ORDINALITY AS listed (id, queue, position)"
)

#: Two parts of a WITH: the scope's primitives, and the ranks that any ready job has.
SCOPE = f"""scope AS MATERIALIZED (
    SELECT * FROM (
        SELECT id, "group", name, paused FROM plaxqueue_primitive
        UNION ALL
        SELECT '{DEFAULT_PRIMITIVE}', '{DEFAULT_NAME}', '{DEFAULT_NAME}', false
        WHERE NOT EXISTS (SELECT FROM plaxqueue_primitive WHERE id = '{DEFAULT_PRIMITIVE}')
    ) AS every WHERE (%(group)s::text IS NULL OR "group" = %(group)s::text)
        AND (%(name)s::text IS NULL OR name = %(name)s::text)
        AND (%(id)s::uuid IS NULL OR id = %(id)s::uuid))"""
RANKS = f"""ranks AS MATERIALIZED (
    SELECT g0 AS rank FROM {first_of_each(JOBS, IN_CLAIM_INDEX, (RANK,), "primitive_id")} AS each)"""

_MINE = "primitive_id = scope.id"
_EACH_RANGE = first_of_each(
    JOBS, f"{IN_CLAIM_INDEX} AND {RANK} = rank AND {_MINE}", ("queue", "is_task"), "run_at"
)
#: Each range of the claim index that belongs to the scope, with its earliest run_at.
CLAIM_RANGES = f"""
    SELECT scope.id, g0::text AS queue, g1 AS is_task, rank, first
    FROM scope, ranks, LATERAL {_EACH_RANGE} AS each"""

_INDEXES_ONLY = """SELECT set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true), set_config('max_parallel_workers_per_gather', '0', true)"""


def queues_of(where: str, then: str, table: str = JOBS) -> str:
    """A query for the id and queue of the scope's rows, along an index on (primitive_id, queue, `then`)."""
    hop = first_of_each(table, f"{where} AND {_MINE}", ("queue",), then)
    return f"SELECT scope.id, g0::text AS queue FROM scope, LATERAL {hop} AS each"


#: For each partial index but the claim's, a query for the scope's queues that have jobs in it.
QUEUES_WITH = {
    "parked": queues_of("parked", "concurrency_key"),
    "leased": queues_of("status = 'leased'", "lease_until"),
    "done": queues_of("status = 'done'", "completed_at"),
    "dead": queues_of("status = 'dead'", "completed_at"),
}
QUEUES_WITH_SETTINGS = f"""
    SELECT scope.id, queue FROM scope JOIN plaxqueue_queue_state ON primitive_id = scope.id
    WHERE {HELD} OR limits <> '{{}}'"""


def claim_ranges() -> tuple[str, str]:
    """The conditions for a queue's plain jobs and for its tasks in the claim index. They need RANKS."""
    ranked = f"{IN_CLAIM_INDEX} AND {RANK} = ANY(ARRAY(TABLE ranks))"
    return f"{ranked} AND is_task = false", f"{ranked} AND is_task = true"


def given_queues(queues: Sequence[tuple[UUID, str]]) -> dict[str, object]:
    return {"primitives": [id for id, _ in queues], "queues": [name for _, name in queues]}


def read_by_index(using: str, sql: str, params: dict[str, Any]) -> list[tuple[Any, ...]]:
    """Read by index whatever the statistics say, and spend no time on compiling a large plan."""
    connection_for(using)
    with transaction.atomic(using):
        execute(using, _INDEXES_ONLY, replan=False)
        rows = execute(using, sql, params)
        # The settings would otherwise last as long as a transaction around this one.
        transaction.set_rollback(True, using)
    return rows


def members(scope: Scope, *, paused: bool = False) -> dict[UUID, str]:
    """The scope's primitives, or only the paused ones, each as "group/name"."""
    sql = f"""WITH {SCOPE} SELECT id, "group" || '/' || name FROM scope WHERE paused OR %(all)s ORDER BY 2"""
    return dict(execute(scope.using, sql, scope.params(all=not paused)))


def several_primitives(using: str) -> bool:
    sql = f"SELECT EXISTS (SELECT FROM plaxqueue_primitive WHERE id <> '{DEFAULT_PRIMITIVE}')"
    return bool(execute(using, sql, replan=False)[0][0])
