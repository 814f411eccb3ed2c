"""Holds and limits of a queue."""

import json
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import HELD, HERE, NOW, PRIMITIVE, QUEUE, Address, audited, from_now
from django_plaxqueue.values import limits
from django_plaxqueue.values.scalars import site_time

#: Deliveries within one such part of a rate's window are remembered as one.
WINDOW_PARTS = 100


def _upsert(column: str, value: str, update: str = "") -> str:
    return f"""
        INSERT INTO plaxqueue_queue_state AS old (primitive_id, queue, {column})
        VALUES ({PRIMITIVE}, {QUEUE}, {value})
        ON CONFLICT (primitive_id, queue) DO UPDATE SET ({column}) = ROW({update or value}) RETURNING id"""


#: Of two holds the later end counts, and having none is the latest.
_LATER = """CASE WHEN excluded.held_until IS NOT NULL AND NOT (old.held AND old.held_until IS NULL)
    THEN greatest(old.held_until, excluded.held_until) END"""
HOLD = audited(_upsert("held, held_until", f"true, {from_now('%(seconds)s::float8')}", f"true, {_LATER}"))
RELEASE = audited(
    f"UPDATE plaxqueue_queue_state SET held = false, held_until = NULL WHERE {HERE} AND {HELD} RETURNING id"
)
CONFIGURE = audited(
    _upsert(
        "limits", "%(detail)s::jsonb", "CASE WHEN %(keep)s THEN old.limits ELSE '{}' END || excluded.limits"
    )
)
RECORD = _upsert("deliveries", "%(deliveries)s::jsonb")
TRY_TURN = f"SELECT pg_try_advisory_xact_lock(uuid_hash({PRIMITIVE}), hashtext({QUEUE}))"
READ = f"""
    SELECT date_part('epoch', {NOW}), {HELD}, held_until, limits, deliveries
    FROM (SELECT) AS one LEFT JOIN plaxqueue_queue_state ON {HERE}"""
IN_FLIGHT = f"""
    SELECT count(*) FROM (
        SELECT FROM plaxqueue_job WHERE {HERE} AND status = 'leased' ORDER BY lease_until LIMIT %(limit)s
    ) AS leased"""


@dataclass(frozen=True, slots=True)
class QueueSettings:
    """What is in force on a queue now."""

    held: bool
    held_until: datetime | None
    max_in_flight: int | None
    rate: str | None


def hold(address: Address, seconds: float | None) -> None:
    detail = None if seconds is None else json.dumps({"seconds": seconds})
    execute(address.using, HOLD, address.params(seconds=seconds, action="hold", detail=detail))
    notify.wake(address)


def release(address: Address) -> None:
    if execute(address.using, RELEASE, address.params(action="release_hold", detail=None)):
        notify.wake(address)


def configure(address: Address, changes: dict[str, Any], *, keep: bool) -> None:
    """Store limits, beside those stored before or in their place."""
    execute(
        address.using, CONFIGURE, address.params(action="configure", detail=json.dumps(changes), keep=keep)
    )
    notify.wake(address)


def effective(queue: str, stored: dict[str, Any] | None) -> dict[str, Any]:
    """A queue's limits: what configure() stored, over the defaults in settings."""
    return dict.fromkeys(limits.NAMES) | conf.settings().queues.get(queue, {}) | (stored or {})


def read(address: Address) -> QueueSettings:
    [(_, held, until, stored, _)] = execute(address.using, READ, address.params())
    until = site_time(until) if held and until else None
    return QueueSettings(bool(held), until, **effective(address.queue, stored))


def take_turn(address: Address, patience: float) -> bool:
    """Become the one claimer of a limited queue, until this transaction ends.

    Not a blocking lock: a take() holds its turn for as long as its caller's transaction lasts.
    """
    deadline = time.monotonic() + patience
    while not execute(address.using, TRY_TURN, address.params(), replan=False)[0][0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


class Allowance:
    """How many jobs the limits let through now. Make it after take_turn().

    The rate is a sliding window: no span of its length sees more deliveries than its count.
    """

    def __init__(self, address: Address, wanted: int) -> None:
        self.address, self.count, self.window = address, wanted, 0.0
        #: Seconds until the rate lets another job through, where it is what stops them.
        self.wait: float | None = None
        [(now, _, _, stored, deliveries)] = execute(address.using, READ, address.params())
        found = effective(address.queue, stored)
        if most := found["max_in_flight"]:
            [(in_flight,)] = execute(address.using, IN_FLIGHT, address.params(limit=most))
            self.count = min(self.count, most - in_flight)
        if found["rate"]:
            most, self.window = limits.parse_rate(found["rate"])
            deliveries = [entry for entry in deliveries or () if entry[0] > now - self.window]
            left = most - sum(count for _, count in deliveries)
            self.count = min(self.count, left)
            if left <= 0:
                self.wait = deliveries[0][0] + self.window - now
        self.deliveries: list[list[Any]] = deliveries or []

    def spend(self, count: int, at: datetime) -> None:
        # Written even with no rate, so that a claimer with a stale snapshot conflicts with this one.
        deliveries, now, part = self.deliveries, at.timestamp(), self.window / WINDOW_PARTS
        if part:
            if deliveries and deliveries[-1][0] // part == now // part:
                count += deliveries.pop()[1]
            deliveries.append([now, count])
        execute(self.address.using, RECORD, self.address.params(deliveries=json.dumps(deliveries)))
