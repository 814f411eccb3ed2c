"""Pages of jobs across queues. A page costs the same however many jobs there are."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from django.db.models import TextField
from django.db.models.functions import Cast

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.queries import read
from django_plaxqueue.store.queries.scopes import (
    IN_LINE,
    JOBS,
    LANES,
    RANK,
    RANKS,
    SCOPE,
    Named,
    Scope,
    probe,
    queues_of,
)
from django_plaxqueue.store.statements import NOW, first_of_each
from django_plaxqueue.values.scalars import MAX_ID

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet


@dataclass(frozen=True, slots=True)
class Match:
    """Which jobs are meant. None matches anything, and an empty task or error_type matches its absence."""

    scope: Scope
    queue: str | None = None
    #: A key of PARTS. "ready" leaves out the delayed jobs.
    status: str | None = None
    task: str | None = None
    error_type: str | None = None
    ids: tuple[int, ...] | None = None

    def params(self, **more: Any) -> dict[str, Any]:
        ids = None if self.ids is None else list(self.ids)
        return self.scope.params(queue=self.queue, task=self.task, error=self.error_type, ids=ids, **more)


@dataclass(frozen=True, slots=True)
class Cause(Named):
    """The dead jobs of one queue, task and exception."""

    task: str
    error_type: str
    first_seen: datetime
    last_seen: datetime
    last_id: int


class Part(NamedTuple):
    """Rows that one index gives in order, for each of some lanes."""

    lanes: str
    where: str
    #: Each column's type, in the order of sorting. The id comes after them.
    order: dict[str, str]
    newest_first: bool = False
    table: str = JOBS


#: A page's ids, and what to pass as `after` for the following page.
Found = tuple[list[int], list[Any] | None]

_TASK, _ERROR = "coalesce(task, '')", "coalesce(error_type, '')"
_QUEUE = "(%(queue)s::text IS NULL OR lane.queue = %(queue)s::text)"
_IN_LANE = "primitive_id = lane.id AND queue = lane.queue"
_OF_CAUSE = f"status = 'dead' AND {_TASK} = lane.task AND {_ERROR} = lane.error"
_LATEST = "ORDER BY completed_at DESC, id DESC LIMIT 1"


def _wanted(task: str, error: str) -> str:
    return f"""(%(task)s::text IS NULL OR {task} = %(task)s::text)
        AND (%(error)s::text IS NULL OR {error} = %(error)s::text)"""


_EACH_CAUSE = first_of_each(
    JOBS, "status = 'dead' AND primitive_id = scope.id", ("queue", _TASK, _ERROR), "completed_at"
)
_CAUSES = f"""
    SELECT scope.id, "group", name, g0::text AS queue, g1 AS task, g2 AS error, first
    FROM scope, LATERAL {_EACH_CAUSE} AS each WHERE {_wanted("g1", "g2")}"""

_IN_LINE = f"{IN_LINE} AND {RANK} = lane.rank AND is_task = lane.is_task"
_PARKED = queues_of("parked", "concurrency_key")
_FINISHED = {"completed_at": "timestamptz"}


def _waiting(when: str) -> list[Part]:
    return [
        Part(LANES, f"{_IN_LINE} AND {when}", {"run_at": "timestamptz"}),
        Part(_PARKED, f"parked AND {when}", {"concurrency_key": "text", "run_at": "timestamptz"}),
    ]


def _of_status(status: str, column: str) -> list[Part]:
    where = f"status = '{status}'"
    return [Part(queues_of(where, column), where, {column: "timestamptz"}, newest_first=True)]


PARTS = {
    "leased": _of_status("leased", "lease_until"),
    "ready": _waiting(f"run_at <= {NOW}"),
    "delayed": _waiting(f"run_at > {NOW}"),
    "dead": _of_status("dead", "completed_at"),
    "done": _of_status("done", "completed_at"),
}
_BY_CAUSE = Part(_CAUSES, _OF_CAUSE, _FINISHED, newest_first=True)
_ARCHIVE = Part(queues_of("true", "id", "plaxqueue_archived_job"), "true", {}, True, "plaxqueue_archived_job")

#: The match as a plain condition on jobs, for rows that were found some other way.
_MATCHES = f"""primitive_id IN (SELECT id FROM scope) AND {_QUEUE.replace("lane.", "")}
    AND {_wanted(_TASK, _ERROR)} AND (%(ids)s::bigint[] IS NULL OR id = ANY(%(ids)s::bigint[]))"""
_STATUS = f"CASE WHEN status = 'ready' AND run_at > {NOW} THEN 'delayed' ELSE status END"
_IS_MEANT = f"({_MATCHES} AND (%(status)s::text IS NULL OR {_STATUS} = %(status)s::text)) IS TRUE"

# What an index can find is found at any age, on the first page. The rest is looked for window by window.
SEARCH = f"""
    WITH {SCOPE}, indexed AS MATERIALIZED (
        SELECT DISTINCT id FROM plaxqueue_job WHERE id = ANY(ARRAY(
            SELECT %(number)s::bigint
            UNION ALL SELECT id FROM plaxqueue_job WHERE idempotency_key = %(text)s::text
            UNION ALL SELECT id FROM plaxqueue_job
                WHERE dedupe_key = %(text)s::text AND status IN ('ready', 'leased')
            UNION ALL SELECT id FROM plaxqueue_job
                WHERE concurrency_key = %(text)s::text AND NOT parked AND completed_at IS NULL
        )) AND {_IS_MEANT} ORDER BY id DESC LIMIT %(limit)s
    ), seen AS MATERIALIZED (
        SELECT id, (
            %(text)s::text IN (idempotency_key, dedupe_key, concurrency_key)
            OR strpos(task, %(text)s::text) > 0
        ) AND {_IS_MEANT} AS hit
        FROM plaxqueue_job WHERE id < %(before)s::bigint ORDER BY id DESC LIMIT %(window)s
    )
    SELECT ARRAY(TABLE indexed),
        ARRAY(SELECT id FROM seen WHERE hit AND id NOT IN (TABLE indexed) ORDER BY id DESC LIMIT %(limit)s),
        (SELECT min(id) FROM seen HAVING count(*) = %(window)s)"""

CAUSES = f"""
    WITH {SCOPE}
    SELECT lane.id, "group", name, queue, task, error, first, latest.* FROM ({_CAUSES}) AS lane, LATERAL (
        SELECT completed_at, id FROM plaxqueue_job WHERE {_IN_LANE} AND {_OF_CAUSE} {_LATEST}
    ) AS latest WHERE {_QUEUE} ORDER BY completed_at DESC, latest.id DESC"""

SIZE_UP = f"""
    SELECT (
        SELECT count(*) FROM (
            SELECT FROM plaxqueue_job WHERE {_IN_LANE} AND {_OF_CAUSE}
            ORDER BY completed_at LIMIT %(cap)s::bigint
        ) AS capped
    ), (SELECT last_error FROM plaxqueue_job WHERE id = lane.last)
    FROM unnest(
        %(ids)s::uuid[], %(queues)s::text[], %(tasks)s::text[], %(errors)s::text[], %(lasts)s::bigint[]
    ) WITH ORDINALITY AS lane (id, queue, task, error, last, position) ORDER BY position"""


def jobs(match: Match, limit: int, after: list[Any] | None) -> Found:
    """One status after another. Waiting jobs come oldest first, and the others newest first."""
    if match.task is not None or match.error_type is not None:
        parts = [_BY_CAUSE]
    else:
        parts = PARTS[match.status] if match.status else [part for some in PARTS.values() for part in some]
    return _page(match, parts, limit, after)


def archived(match: Match, limit: int, after: list[Any] | None) -> Found:
    return _page(match, [_ARCHIVE], limit, after)


def _page(match: Match, parts: list[Part], limit: int, after: list[Any] | None) -> Found:
    start, *key = after or [0]
    selects = [_select(n, part, bool(key) and n == start) for n, part in enumerate(parts) if n >= start]
    # The parts run in turn, and the later ones not at all once the page is full.
    sql = f"WITH {SCOPE}, {RANKS} SELECT * FROM ({' UNION ALL '.join(selects)}) AS parts LIMIT {limit + 1}"
    rows = probe(match.scope.using, sql, match.params(limit=limit + 1, key=key))
    ids = [int(key[-1]) for _, key in rows[:limit]]
    return ids, [rows[limit - 1][0], *rows[limit - 1][1]] if len(rows) > limit else None


def _select(number: int, part: Part, resume: bool) -> str:
    types = {**part.order, "id": "bigint"}
    columns = ", ".join(types)
    last = ", ".join(f"(%(key)s::text[])[{n}]::{type}" for n, type in enumerate(types.values(), 1))
    past = f"({columns}) {'<' if part.newest_first else '>'} ({last})" if resume else "true"
    order = ", ".join(f"job.{column} {'DESC' if part.newest_first else 'ASC'}" for column in types)
    return f"""(
        SELECT {number}, ARRAY[{", ".join(f"job.{column}::text" for column in types)}] FROM (
            SELECT job.* FROM ({part.lanes}) AS lane, LATERAL (
                SELECT {columns} FROM {part.table} AS job WHERE {_IN_LANE} AND {part.where} AND {past}
                ORDER BY {order} LIMIT %(limit)s
            ) AS job WHERE {_QUEUE} ORDER BY {order} LIMIT %(limit)s
        ) AS job)"""


def search(match: Match, text: str, limit: int, after: list[Any] | None, window: int) -> Found:
    """By id, by key or by part of a task's name, newest first, looking at `window` jobs at most."""
    number = int(text) if text.isascii() and text.isdecimal() and int(text) <= MAX_ID else None
    params = match.params(text=text, number=number, status=match.status, limit=limit, window=window)
    [(indexed, ids, end)] = probe(match.scope.using, SEARCH, {**params, "before": (after or [MAX_ID])[0]})
    end = ids[-1] if len(ids) == limit else end
    return ids if after else indexed + ids, end and [end]


def causes(match: Match) -> list[Cause]:
    """The most recent first."""
    return [Cause(*row) for row in probe(match.scope.using, CAUSES, match.params())]


def size_up(using: str, some: list[Cause], cap: int | None) -> list[tuple[int, str | None]]:
    """For each cause, its jobs up to `cap`, and the latest one's error."""
    fields = {"ids": "primitive_id", "queues": "queue", "tasks": "task", "errors": "error_type"}
    params = {name: [getattr(cause, field) for cause in some] for name, field in fields.items()}
    return probe(using, SIZE_UP, {**params, "lasts": [cause.last_id for cause in some], "cap": cap})


def finished_queues(match: Match) -> list[tuple[UUID, str]]:
    """In a fixed order, the queues that may hold the done or dead jobs of a match."""
    lanes = PARTS[match.status or "dead"][0].lanes
    if match.ids is not None:
        lanes = (
            f"SELECT primitive_id AS id, queue FROM {JOBS} WHERE id = ANY(%(ids)s::bigint[]) AND {_MATCHES}"
        )
    sql = f"WITH {SCOPE} SELECT DISTINCT id, queue FROM ({lanes}) AS lane WHERE {_QUEUE}"
    return sorted(probe(match.scope.using, sql, match.params()))


def count_finished(match: Match, before: datetime) -> list[tuple[Named, int]]:
    """Exactly how many done or dead jobs each queue has, the most first. This one does read them all."""
    status = "done" if match.status == "done" else "dead"
    sql = f"""
        WITH {SCOPE} SELECT id, "group", name, queue, jobs FROM scope JOIN (
            SELECT primitive_id AS id, queue, count(*) AS jobs FROM plaxqueue_job
            WHERE status = '{status}' AND completed_at <= %(before)s AND {_MATCHES} GROUP BY 1, 2
        ) AS counted USING (id) ORDER BY jobs DESC, 2, 3, 4"""
    return [(Named(*row[:4]), row[4]) for row in execute(match.scope.using, sql, match.params(before=before))]


def bodies(finished: "JobQuerySet", size: int = 500) -> Iterator[str]:
    """Each body on a line, as it is stored. No transaction or cursor stays open between the chunks."""
    rest = finished = finished.order_by("completed_at", "id")
    while rows := list(rest.values_list(Cast("body", TextField()), "completed_at", "id")[:size]):
        yield "".join(f"{body}\n" for body, *_ in rows)
        rest = read.past(finished, "completed_at", *read.read_cursor(read.write_cursor(rows[-1][1:]), 2))
