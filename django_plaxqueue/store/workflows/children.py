"""Collecting the outcomes of a step's children.

Once all have ended, their outcomes are copied into pages beside the step. From then on every run gets the
same answer, whatever becomes of the children's own rows.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW, SHARE_LOCK, Address, array
from django_plaxqueue.values.records import NOT_STORED
from django_plaxqueue.values.scalars import STATUSES
from django_plaxqueue.values.workflows import DISCARDED

#: How many outcomes a page has.
PAGE = 1000

#: The condition for a step's rows, up to the name of their part.
_MY = "job_id = %(id)s::bigint AND name = %(name)s::text AND part"
#: What the worker stores in place of a result that is too large.
_NOT_STORED = f"""starts_with(result::text, '{{"{NOT_STORED}":"')"""

# An entry is [task, result], or an object for a failure. The join is a full one only because the planner
# cannot make that a nested loop.
COLLECT = f"""
    WITH children AS (
        SELECT position, id, task, result, status IN ('ready', 'leased') AS unfinished,
            status = 'done' AND {_NOT_STORED} IS NOT TRUE AS succeeded,
            CASE status WHEN 'done' THEN result::text ELSE coalesce(last_error, '') END AS error,
            CASE status WHEN 'done' THEN 'result not stored' ELSE error_type END AS error_type
        FROM plaxqueue_job WHERE gather_id = %(gather_id)s::uuid
    ),
    pages AS MATERIALIZED (
        SELECT position / {PAGE} AS page, count(*) FILTER (WHERE unfinished) AS unfinished,
            count(*) FILTER (WHERE succeeded IS NOT TRUE) AS failed,
            json_agg(CASE
                WHEN succeeded THEN json_build_array(task, result)
                WHEN id IS NOT NULL THEN json_build_object('id', id, 'error', error, 'error_type', error_type)
                ELSE json_build_object('error', '{DISCARDED}', 'error_type', '{DISCARDED}', 'id', (
                    SELECT result FROM plaxqueue_step WHERE {_MY} = 'removed' AND page = position
                ))
            END ORDER BY position) AS entries
        FROM generate_series(0, %(size)s::int - 1) AS position FULL JOIN children USING (position) GROUP BY 1
    ),
    stored AS (
        INSERT INTO plaxqueue_step (job_id, part, name, page, result, failed, finished_at)
        SELECT %(id)s::bigint, 'results', %(name)s::text, page, entries, failed, {NOW} FROM pages
        WHERE (SELECT sum(unfinished) FROM pages) = 0 AND {SHARE_LOCK} ON CONFLICT DO NOTHING
    )
    SELECT sum(unfinished)::int, sum(failed)::int FROM pages"""

# In a fork, a copied page has the ids of the original's children. So this also reads the present ids.
READ_PAGE = f"""
    SELECT result, CASE WHEN failed > 0 THEN (
        SELECT json_object_agg(position %% {PAGE}, id) FROM plaxqueue_job
        WHERE gather_id = %(gather_id)s::uuid AND status = ANY('{array(STATUSES)}')
            AND position >= page * {PAGE} AND position < (page + 1) * {PAGE}
    ) END FROM plaxqueue_step WHERE {_MY} = 'results' AND page = %(page)s::int"""

FAILED_PAGES = f"SELECT page, failed FROM plaxqueue_step WHERE {_MY} = 'results' AND failed > 0 ORDER BY page"

ANCESTORS_KEYS = """
    WITH RECURSIVE line AS (
        SELECT primitive_id, queue, concurrency_key, gather_id FROM plaxqueue_job WHERE id = %(id)s::bigint
        UNION ALL
        SELECT parent.* FROM line, LATERAL (
            SELECT primitive_id, queue, concurrency_key, gather_id FROM plaxqueue_job
            WHERE id = (SELECT job_id FROM plaxqueue_step WHERE gather_id = line.gather_id) LIMIT 1
        ) AS parent
    ) SELECT primitive_id, queue, concurrency_key FROM line WHERE concurrency_key IS NOT NULL"""


class Gather(NamedTuple):
    """A step that has children."""

    id: int
    name: str
    gather_id: UUID
    size: int


def collect(address: Address, gather: Gather) -> tuple[int, int]:
    """How many children are unfinished and, if none is, how many failed. The pages are then stored.

    Call it in a transaction that goes on to save the step, which checks the lease.
    """
    [(unfinished, failed)] = execute(address.using, COLLECT, address.params(**gather._asdict()))
    return unfinished, failed


def read_pages(address: Address, pages: Sequence[tuple[Gather, int]]) -> list[list[Any] | None]:
    """The entries of each page, or None for one that has gone with its job."""
    return [_read_page(address, gather, page) for gather, page in pages]


def _read_page(address: Address, gather: Gather, page: int) -> list[Any] | None:
    for text, ids in execute(address.using, READ_PAGE, {"page": page, **gather._asdict()}):
        entries: list[Any] = json.loads(text)
        for offset, id in json.loads(ids or "{}").items():
            if isinstance(entries[int(offset)], dict):
                entries[int(offset)]["id"] = id
        return entries
    return None


def failed_pages(address: Address, gather: Gather) -> list[tuple[int, int]]:
    """The number of each page that has failures, and how many it has."""
    return execute(address.using, FAILED_PAGES, gather._asdict())


def keys_held(address: Address, id: int) -> set[tuple[Address, str]]:
    """The concurrency keys of a job and of its ancestors, each with its queue."""
    rows = execute(address.using, ANCESTORS_KEYS, {"id": id})
    return {(Address(address.using, primitive, queue), key) for primitive, queue, key in rows}
