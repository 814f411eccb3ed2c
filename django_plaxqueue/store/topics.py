"""Subscriptions, and publishing to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.commits import after_commit
from django_plaxqueue.store.db.database import execute, models, table
from django_plaxqueue.store.primitives import Place, locked
from django_plaxqueue.store.statements import (
    HERE,
    PRIMITIVE,
    QUEUE,
    STATE,
    Address,
    audited,
    from_now,
    require_open,
)


@dataclass(frozen=True, slots=True)
class SubscriptionInfo:
    topic: str
    queue: str


CHANGES = {
    "subscribe": audited(f"""
        INSERT INTO plaxqueue_subscription (primitive_id, queue, topic)
        VALUES ({PRIMITIVE}, {QUEUE}, %(topic)s) ON CONFLICT DO NOTHING RETURNING id"""),
    "unsubscribe": audited(
        f"DELETE FROM plaxqueue_subscription WHERE {HERE} AND topic = %(topic)s RETURNING id"
    ),
}

PUBLISH = f"""
    WITH gate AS MATERIALIZED (SELECT {STATE} AS state),
    changed AS (
        INSERT INTO plaxqueue_job (primitive_id, queue, body, meta, priority, max_attempts, run_at)
        SELECT primitive_id, queue, %(body)s::json, %(meta)s::json, %(priority)s::smallint,
            %(max_attempts)s::int, {from_now("%(delay)s::float8")}
        FROM gate, plaxqueue_subscription WHERE state = 'open' AND topic = %(topic)s::text
        RETURNING id, primitive_id, queue
    ),
    audit AS (
        INSERT INTO plaxqueue_audit_entry (actor, action, primitive_id, queue, job_ids, detail)
        SELECT %(actor)s::text, %(action)s::text, primitive_id, queue, ARRAY[id], %(detail)s::jsonb
        FROM changed
    )
    SELECT state, primitive_id, queue FROM gate LEFT JOIN changed ON true"""

NOTIFY = f"SELECT count(pg_notify('{notify.CHANNEL}', payload)) FROM unnest(%(payloads)s::text[]) AS payload"


def change(place: Place, action: str, topic: str, queue: str) -> bool:
    """Subscribe or unsubscribe. Return whether that changed anything."""
    with locked(place):
        params = place.entry(action, topic=topic) | {"topic": topic, "queue": queue}
        return bool(execute(place.using, CHANGES[action], params))


def subscriptions(place: Place) -> list[SubscriptionInfo]:
    rows = table(models.Subscription, place.using).filter(primitive_id=place.primitive)
    return [SubscriptionInfo(*row) for row in rows.order_by("topic", "queue").values_list("topic", "queue")]


def publish(place: Place, topic: str, body: str, options: dict[str, Any]) -> int:
    """Send the body, which is JSON text, to each subscribed queue. Return how many there are."""
    envelope = f'{{"topic":"{topic}","from":"{place.primitive}","body":{body}}}'
    params = place.entry("publish", topic=topic, source=place.primitive) | options
    rows = execute(place.using, PUBLISH, params | {"topic": topic, "body": envelope})
    require_open(rows[0][0], place.primitive)
    reached = [Address(place.using, primitive, queue) for _, primitive, queue in rows if queue]
    # As notify.wake() does, but in one statement for all of them.
    if reached:
        kind = notify.kind_of({name for name, value in options.items() if value})
        after_commit(place.using, lambda: _notify(reached, kind))
    return len(reached)


def _notify(addresses: Sequence[Address], kind: str) -> None:
    if payloads := [payload for address in addresses if (payload := notify.take_turn(address, kind))]:
        execute(addresses[0].using, NOTIFY, {"payloads": payloads}, replan=False)
