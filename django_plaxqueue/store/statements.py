"""The parts that statements share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from django_plaxqueue.errors import NotFound, Paused
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE, storable

actor: ContextVar[str] = ContextVar("plaxqueue_actor", default="code")


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Name who makes the changes in this block, for the audit log."""
    token = actor.set(storable(name, 300))
    try:
        yield
    finally:
        actor.reset(token)


class Address(NamedTuple):
    """Where a queue is."""

    using: str
    primitive: UUID
    queue: str

    def params(self, **more: Any) -> dict[str, Any]:
        more.update(primitive=self.primitive, queue=self.queue, actor=actor.get())
        return more


NOW = "statement_timestamp()"
PRIMITIVE = "%(primitive)s::uuid"
QUEUE = "%(queue)s::text"
HERE = f"primitive_id = {PRIMITIVE} AND queue = {QUEUE}"
HELD = f"(held AND (held_until IS NULL OR held_until > {NOW}))"

#: 'open', 'paused' or 'gone'.
STATE = f"""coalesce(
    (SELECT CASE WHEN paused THEN 'paused' ELSE 'open' END FROM plaxqueue_primitive WHERE id = {PRIMITIVE}),
    CASE WHEN {PRIMITIVE} = '{DEFAULT_PRIMITIVE}' THEN 'open' ELSE 'gone' END)"""

#: Whatever changes existing jobs shares this advisory lock. Restore and delete take it alone.
LOCK_KEY = f"uuid_hash_extended({PRIMITIVE}, 7)"
SHARE_LOCK = f"(SELECT pg_advisory_xact_lock_shared({LOCK_KEY}) IS NOT NULL)"
TRY_SHARE_LOCK = f"(SELECT pg_try_advisory_xact_lock_shared({LOCK_KEY}))"


def require_open(state: str | None, primitive: UUID) -> None:
    if state == "paused":
        raise Paused(f"Primitive {primitive} is paused: nothing is sent or received until it is resumed.")
    if state == "gone":
        raise NotFound(f"There is no primitive {primitive}.")


def from_now(seconds: str) -> str:
    # Never days, whose length depends on the session's time zone.
    return f"{NOW} + {seconds} * interval '1 second'"


def array(values: Iterable[object]) -> str:
    """An array of numbers or tokens, written many times faster than the driver does it."""
    return "{" + ",".join(map(str, values)) + "}"


def audit(action: str, rows: str = "changed") -> str:
    """An INSERT of one audit entry for the rows, if there are any."""
    return f"""
        INSERT INTO plaxqueue_audit_entry (actor, action, primitive_id, queue, job_ids)
        SELECT %(actor)s::text, {action}, {PRIMITIVE}, {QUEUE}, array_agg(id)
        FROM {rows} HAVING count(*) > 0"""


def audited(change: str) -> str:
    """A change to something other than jobs, and its audit entry if it RETURNs any row.

    The entry is made of the parameters actor, action, primitive, queue and detail.
    """
    return f"""
        WITH changed AS ({change}), audit AS (
            INSERT INTO plaxqueue_audit_entry (actor, action, primitive_id, queue, detail)
            SELECT %(actor)s::text, %(action)s::text, {PRIMITIVE}, {QUEUE}, %(detail)s::jsonb
            WHERE EXISTS (SELECT FROM changed)
        ) SELECT * FROM changed"""


def sample(outcome: str, wait: str = "NULL", run: str = "NULL", *, grouped: bool = False) -> str:
    """An INSERT of the changed jobs' outcomes and timings, for the charts.

    Pass `grouped` where the outcome differs from job to job. It costs a hash for each.
    """
    return f"""
        INSERT INTO plaxqueue_sample (primitive_id, queue, outcome, count, waits, runs)
        SELECT {PRIMITIVE}, {QUEUE}, {"outcome" if grouped else outcome}, count(*),
            array_remove(array_agg(wait), NULL), array_remove(array_agg(run), NULL)
        FROM (SELECT {outcome}::text AS outcome, {wait}::real AS wait, {run}::real AS run FROM changed) AS s
        {"WHERE outcome IS NOT NULL GROUP BY outcome" if grouped else "HAVING count(*) > 0"}"""


def check_keys(rows: str = "changed", due: str = NOW) -> str:
    """An INSERT that asks for the rows' concurrency keys to be looked at. See keys.py."""
    return f"""
        INSERT INTO plaxqueue_key_check (primitive_id, queue, concurrency_key, priority, due_at)
        SELECT {PRIMITIVE}, {QUEUE}, concurrency_key, max(priority), greatest({due}, {NOW})
        FROM {rows} WHERE concurrency_key IS NOT NULL GROUP BY 3, 5"""


@lru_cache
def first_of_each(source: str, where: str, group: tuple[str, ...], then: str) -> str:
    """A query for the least `then` of each group, as columns g0, g1, ... and first.

    It hops along an index on (*group, then), so it costs one probe for each group, not a scan.
    """
    names = ", ".join(f"g{n}" for n in range(len(group)))
    previous = ", ".join(f"hop.g{n}" for n in range(len(group)))
    columns = ", ".join(group)
    select = f"SELECT {columns}, {then} FROM {source} WHERE {where}"
    order = f"ORDER BY {columns}, {then} LIMIT 1"
    return f"""(
        WITH RECURSIVE hop ({names}, first) AS (
            ({select} {order})
            UNION ALL
            SELECT next.* FROM hop, LATERAL ({select} AND ({columns}) > ({previous}) {order}) AS next
        ) SELECT * FROM hop)"""
