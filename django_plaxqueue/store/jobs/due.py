"""Which queues have work, in one statement. Its cost follows the queues with unfinished jobs."""

from typing import NamedTuple
from uuid import UUID

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW, first_of_each
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE

_QUEUE = ("primitive_id", "queue")
_READY = first_of_each(
    "plaxqueue_job", "status = 'ready' AND NOT parked", ("priority * -1", *_QUEUE, "is_task"), "run_at"
)
_LEASED = first_of_each("plaxqueue_job", "status = 'leased'", _QUEUE, "lease_until")
_KEYS = first_of_each("plaxqueue_key_check", "true", _QUEUE, "due_at")
_WAITS = first_of_each("plaxqueue_wait_check", "true", _QUEUE, "due_at")
_TURNS = first_of_each("plaxqueue_turn", "true", (*_QUEUE, "is_task", "priority"), "due_at")
_DEFAULT = f"CASE WHEN found.primitive_id = '{DEFAULT_PRIMITIVE}' THEN '{DEFAULT_NAME}' END"

NEXT_WORK = f"""
    -- This fails on a server that has become read-only, which makes an idle worker reconnect.
    WITH writable AS (DELETE FROM plaxqueue_sample WHERE false)
    SELECT found.primitive_id, coalesce(p."group", {_DEFAULT}), coalesce(p.name, {_DEFAULT}),
        found.queue, is_task,
        date_part('epoch', greatest(first, CASE WHEN held THEN held_until END) - {NOW}),
        (paused OR held AND held_until IS NULL) IS TRUE
    FROM (
        SELECT g1, g2, g3, min(first) FROM {_READY} AS ready GROUP BY 1, 2, 3
        UNION ALL SELECT g0, g1, g2, min(first) FROM {_TURNS} AS turns GROUP BY 1, 2, 3
        UNION ALL SELECT g0, g1, NULL, first FROM {_LEASED} AS leased
        UNION ALL SELECT g0, g1, NULL, first FROM {_KEYS} AS keys
        UNION ALL SELECT g0, g1, NULL, first FROM {_WAITS} AS waits
    ) AS found (primitive_id, queue, is_task, first)
    LEFT JOIN plaxqueue_primitive AS p ON p.id = found.primitive_id
    LEFT JOIN plaxqueue_queue_state AS s ON (s.primitive_id, s.queue) = (found.primitive_id, found.queue)
    WHERE %(within)s::float8 IS NULL OR first <= {NOW} + %(within)s * interval '1 second'"""


class Due(NamedTuple):
    primitive_id: UUID
    #: Both are None for a primitive that has been deleted.
    group: str | None
    primitive: str | None
    queue: str
    #: None where the work is a lease to reclaim, a key to admit or a wait to end, which any claim does.
    tasks: bool | None
    #: Seconds from now. Negative for work that is waiting.
    wait: float
    #: Paused, or on hold with no end.
    stopped: bool


def next_work(using: str, within: float | None = None) -> list[Due]:
    """The earliest work of each queue, where it comes within so many seconds."""
    return [Due(*row) for row in execute(using, NEXT_WORK, {"within": within})]
