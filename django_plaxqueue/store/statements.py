"""The parts that statements share."""

import json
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


EVERY_QUEUE = "*"


class Address(NamedTuple):
    """Where a queue is or, with no queue given, a whole primitive."""

    using: str
    primitive: UUID
    queue: str = EVERY_QUEUE

    def params(self, **more: Any) -> dict[str, Any]:
        """A statement's parameters: these, and the primitive, the queue and the actor."""
        queue = None if self.queue == EVERY_QUEUE else self.queue
        return {"primitive": self.primitive, "queue": queue, "actor": actor.get(), **more}

    def entry(self, action: str, **detail: Any) -> dict[str, Any]:
        """The parameters of an audited() statement."""
        return self.params(action=action, detail=json.dumps(detail, default=str) if detail else None)


NOW = "statement_timestamp()"
PRIMITIVE = "%(primitive)s::uuid"
QUEUE = "%(queue)s::text"
#: The condition for the rows of the statement's queue.
HERE = f"primitive_id = {PRIMITIVE} AND queue = {QUEUE}"
HELD = f"(held AND (held_until IS NULL OR held_until > {NOW}))"

#: The state of the statement's primitive: 'open', 'paused' or 'gone'.
STATE = f"""coalesce(
    (SELECT CASE WHEN paused THEN 'paused' ELSE 'open' END FROM plaxqueue_primitive WHERE id = {PRIMITIVE}),
    CASE WHEN {PRIMITIVE} = '{DEFAULT_PRIMITIVE}' THEN 'open' ELSE 'gone' END)"""

#: Whatever changes existing jobs shares this advisory lock. Restore and delete take it exclusively.
LOCK_KEY = f"uuid_hash_extended({PRIMITIVE}, 7)"
SHARE_LOCK = f"(SELECT pg_advisory_xact_lock_shared({LOCK_KEY}) IS NOT NULL)"
TRY_SHARE_LOCK = f"(SELECT pg_try_advisory_xact_lock_shared({LOCK_KEY}))"


def require_open(state: str | None, primitive: UUID) -> None:
    if state == "paused":
        raise Paused(f"Primitive {primitive} is paused: nothing is sent or received until it is resumed.")
    if state == "gone":
        raise NotFound(f"There is no primitive {primitive}.")


def from_now(seconds: str, now: str = NOW) -> str:
    # Never days, whose length depends on the session's time zone.
    return f"{now} + {seconds} * interval '1 second'"


def array(values: Iterable[object]) -> str:
    """An array of numbers or tokens, written many times faster than the driver does it."""
    return "{" + ",".join(map(str, values)) + "}"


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
