"""Subscriptions, and publishing to them."""

from dataclasses import dataclass
from functools import lru_cache

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute, models, table
from django_plaxqueue.store.jobs import new_jobs
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.primitives import locked
from django_plaxqueue.store.statements import (
    HERE,
    PRIMITIVE,
    QUEUE,
    STATE,
    Address,
    audited,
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


@lru_cache
def _publish_statement(fields: frozenset[str]) -> str:
    return new_jobs.insert(
        new_jobs.parameters(fields) | {"primitive_id": "primitive_id", "queue": "queue"},
        "FROM gate, plaxqueue_subscription WHERE state = 'open' AND topic = %(topic)s::text",
        "publish",
        before=(f"gate AS MATERIALIZED (SELECT {STATE} AS state)",),
        many_queues=True,
        detail=True,
    ).select("SELECT state, primitive_id, queue FROM gate LEFT JOIN changed ON true")


def change(address: Address, action: str, topic: str, queue: str) -> bool:
    """Subscribe or unsubscribe. Return whether that changed anything."""
    with locked(address):
        params = address.entry(action, topic=topic) | {"topic": topic, "queue": queue}
        return bool(execute(address.using, CHANGES[action], params))


def subscriptions(address: Address) -> list[SubscriptionInfo]:
    rows = table(models.Subscription, address.using).filter(primitive_id=address.primitive)
    return [SubscriptionInfo(*row) for row in rows.order_by("topic", "queue").values_list("topic", "queue")]


def publish(address: Address, topic: str, row: Row) -> int:
    """Send a copy of the job to each subscribed queue. Return how many there are."""
    new_jobs.split_deadline(row)
    envelope = f'{{"topic":"{topic}","from":"{address.primitive}","body":{row["body"]}}}'
    params = address.entry("publish", topic=topic, source=address.primitive) | row
    rows = execute(
        address.using, _publish_statement(frozenset(row)), params | {"topic": topic, "body": envelope}
    )
    require_open(rows[0][0], address.primitive)
    reached = [Address(address.using, primitive, queue) for _, primitive, queue in rows if queue]
    notify.wake_all(reached, notify.kind_of({name for name, value in row.items() if value}))
    return len(reached)
