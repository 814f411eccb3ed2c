"""Holds and limits of a queue, and of its tenants."""

import json
import time
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute, transaction
from django_plaxqueue.store.jobs import turns
from django_plaxqueue.store.jobs.allowance import Allowance
from django_plaxqueue.store.statements import HELD, HERE, NOW, PRIMITIVE, QUEUE, Address, audited, from_now
from django_plaxqueue.values import limits
from django_plaxqueue.values.scalars import site_time

#: Of two holds the later end counts, and having none is the latest.
_LATER = """CASE WHEN excluded.held_until IS NOT NULL AND NOT (old.held AND old.held_until IS NULL)
    THEN greatest(old.held_until, excluded.held_until) END"""


class _State:
    """The statements that change a queue's row, or a tenant's."""

    def __init__(self, table: str, **key: str) -> None:
        self._table, self._key = table, {"primitive_id": PRIMITIVE, "queue": QUEUE, **key}
        mine = " AND ".join(f"{column} = {value}" for column, value in self._key.items())
        until = from_now("%(seconds)s::float8")
        self.hold = audited(self.upsert("held, held_until", f"true, {until}", f"true, {_LATER}"))
        self.release = audited(
            f"UPDATE {table} SET held = false, held_until = NULL WHERE {mine} AND {HELD} RETURNING id"
        )
        merged = "CASE WHEN %(keep)s THEN old.limits ELSE '{}' END || excluded.limits"
        self.configure = audited(self.upsert("limits", "%(limits)s::jsonb", merged))

    def upsert(self, columns: str, values: str, update: str = "") -> str:
        key = ", ".join(self._key)
        return f"""
            INSERT INTO {self._table} AS old ({key}, {columns})
            VALUES ({", ".join(self._key.values())}, {values})
            ON CONFLICT ({key}) DO UPDATE SET ({columns}) = ROW({update or values}) RETURNING id"""


_QUEUE = _State("plaxqueue_queue_state")
_TENANT = _State("plaxqueue_tenant_state", tenant="%(tenant)s::text")

RECORD = _QUEUE.upsert("deliveries", "%(deliveries)s::jsonb")
#: A write that changes nothing, for the same conflict as RECORD causes.
TOUCH = _QUEUE.upsert("held", "false", "old.held")
TRY_LOCK = f"SELECT pg_try_advisory_xact_lock(uuid_hash({PRIMITIVE}), hashtext({QUEUE}))"
READ = f"""
    SELECT date_part('epoch', {NOW}), {HELD}, held_until, limits, deliveries
    FROM (SELECT) AS one LEFT JOIN plaxqueue_queue_state ON {HERE}"""
#: They read the row that turns.state_of() finds.
TENANT_SETTINGS = f"{HELD}, held_until, limits, {turns.LIMITS_OF_EACH}"
READ_TENANT = f"SELECT {TENANT_SETTINGS} FROM (SELECT) AS one {turns.state_of('%(tenant)s::text')}"
_LEASED = f"SELECT FROM plaxqueue_job WHERE {HERE} AND status = 'leased' ORDER BY lease_until"
IN_FLIGHT = f"SELECT count(*) FROM ({_LEASED} LIMIT %(limit)s) AS leased"
USAGE = f"""
    SELECT date_part('epoch', {NOW}), limits, deliveries, (SELECT count(*) FROM (
        {_LEASED} LIMIT coalesce((limits ->> 'max_in_flight')::bigint, %(max_in_flight)s::bigint, 0)
    ) AS leased)
    FROM (SELECT) AS one LEFT JOIN plaxqueue_queue_state ON {HERE}"""


@dataclass(frozen=True, slots=True)
class QueueSettings:
    """What is in force on a queue now, or on one of its tenants."""

    held: bool
    held_until: datetime | None
    max_in_flight: int | None
    rate: str | None


def hold(address: Address, seconds: float | None, tenant: str | None = None) -> None:
    detail = {} if seconds is None else {"seconds": seconds}
    _change(address, tenant, "hold", (_TENANT if tenant else _QUEUE).hold, detail, seconds=seconds)


def release(address: Address, tenant: str | None = None) -> None:
    _change(address, tenant, "release_hold", (_TENANT if tenant else _QUEUE).release, {})


def configure(address: Address, changes: dict[str, Any], tenant: str | None = None, *, keep: bool) -> None:
    """Store limits, beside those stored before or instead of them."""
    sql = (_TENANT if tenant else _QUEUE).configure
    _change(address, tenant, "configure", sql, changes, limits=json.dumps(changes), keep=keep)


def _change(
    address: Address, tenant: str | None, action: str, sql: str, detail: dict[str, Any], **more: Any
) -> None:
    params = address.entry(action, **detail, **({"tenant": tenant} if tenant else {}))
    with transaction(address.using) if tenant else nullcontext():
        if execute(address.using, sql, params | more | {"tenant": tenant}):
            if tenant and action != "hold":
                turns.look_again(address, tenant)
            notify.wake(address)


def effective(queue: str, stored: dict[str, Any] | None) -> dict[str, Any]:
    """A queue's limits: what configure() stored, over the defaults in settings."""
    return _over_defaults(conf.settings().queues.get(queue, {}), stored)


def effective_for_tenant(
    queue: str, each: dict[str, Any] | None, own: dict[str, Any] | None
) -> dict[str, Any]:
    """A tenant's limits: its own, over those stored for each tenant, over the defaults in settings."""
    return _over_defaults(conf.settings().queues.get(queue, {}).get("tenants", {}), each) | (own or {})


def _over_defaults(defaults: dict[str, Any], stored: dict[str, Any] | None) -> dict[str, Any]:
    return {name: defaults.get(name) for name in limits.NAMES} | (stored or {})


def read(address: Address, tenant: str | None = None) -> QueueSettings:
    if tenant:
        [(held, until, own, each)] = execute(address.using, READ_TENANT, address.params(tenant=tenant))
        return tenant_settings(address.queue, held, until, own, each)
    [(_, held, until, stored, _)] = execute(address.using, READ, address.params())
    return _settings(held, until, effective(address.queue, stored))


def tenant_settings(
    queue: str, held: bool | None, until: datetime | None, own: Any, each: Any
) -> QueueSettings:
    """From the columns TENANT_SETTINGS."""
    return _settings(held, until, effective_for_tenant(queue, each, own))


def _settings(held: bool | None, until: datetime | None, in_force: dict[str, Any]) -> QueueSettings:
    return QueueSettings(bool(held), site_time(until) if held and until else None, **in_force)


def lock(address: Address, lock_wait: float) -> bool:
    """Become the one claimer that counts against the queue's limits and its tenants', until the commit.

    Not a blocking lock: a take() holds it for as long as its caller's transaction lasts.
    """
    deadline = time.monotonic() + lock_wait
    while not execute(address.using, TRY_LOCK, address.params(), replan=False)[0][0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def of_queue(address: Address) -> Allowance:
    """What the queue's own limits let through. Ask after lock()."""
    params = address.params(**effective(address.queue, None))
    [(now, stored, deliveries, in_flight)] = execute(address.using, USAGE, params)
    return Allowance(effective(address.queue, stored), now, in_flight, deliveries)


def record(address: Address, allowance: Allowance) -> None:
    # Written even with no rate, so that a claimer with a stale snapshot conflicts with this one.
    execute(address.using, RECORD, address.params(deliveries=json.dumps(allowance.deliveries)))
