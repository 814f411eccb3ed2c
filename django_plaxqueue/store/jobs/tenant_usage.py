"""How much of their limits tenants have used. Read and write it only after limits.lock()."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import limits
from django_plaxqueue.store.jobs.allowance import Allowance
from django_plaxqueue.store.statements import HERE, NOW, PRIMITIVE, QUEUE, Address

BATCH = 5000

IN_FLIGHT = f"""
    SELECT tenant, count(*) FROM plaxqueue_job
    WHERE {HERE} AND status = 'leased' AND (tenant IS NOT NULL) IS TRUE GROUP BY tenant"""

# One JSON value is far cheaper for the driver than one for each tenant.
DELIVERIES = f"""
    SELECT json_object_agg(name, (
        SELECT deliveries FROM plaxqueue_tenant_rate WHERE {HERE} AND tenant = name
    )) FROM json_array_elements_text(%(tenants)s::json) AS name"""

RECORD = f"""
    WITH touched AS ({limits.TOUCH})
    INSERT INTO plaxqueue_tenant_rate (primitive_id, queue, tenant, deliveries, expires_at)
    SELECT {PRIMITIVE}, {QUEUE}, value ->> 0, value -> 1, to_timestamp((value -> 2)::float8)
    FROM jsonb_array_elements(%(rates)s::jsonb)
    ON CONFLICT (primitive_id, queue, tenant)
    DO UPDATE SET deliveries = excluded.deliveries, expires_at = excluded.expires_at"""

FORGET = f"""
    WITH forgotten AS (
        DELETE FROM plaxqueue_tenant_rate WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM plaxqueue_tenant_rate WHERE expires_at < {NOW} - interval '1 minute'
            LIMIT {BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING 1
    ) SELECT count(*) FROM forgotten"""


class Usage:
    """For one claim, which may ask about tenants several times, and then records what it gave them."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._in_flight: dict[str, int] | None = None

    def allowances(self, in_force: Mapping[str, Mapping[str, Any]], now: float) -> dict[str, Allowance]:
        """By tenant, what its limits let through."""
        address, deliveries = self._address, {}
        if self._in_flight is None and any(each["max_in_flight"] for each in in_force.values()):
            self._in_flight = dict(execute(address.using, IN_FLIGHT, address.params()))
        if rated := [tenant for tenant, each in in_force.items() if each["rate"]]:
            [(text,)] = execute(address.using, DELIVERIES, address.params(tenants=json.dumps(rated)))
            deliveries = json.loads(text)
        in_flight = self._in_flight or {}
        return {
            tenant: Allowance(each, now, in_flight.get(tenant, 0), deliveries.get(tenant))
            for tenant, each in in_force.items()
        }

    def add(self, tenant: str, count: int) -> None:
        """Count jobs as in flight for the rest of this claim, even if they were taken and so are done."""
        if self._in_flight is not None:
            self._in_flight[tenant] = self._in_flight.get(tenant, 0) + count

    def record(self, spent: Mapping[str, Allowance]) -> None:
        rates = [
            (tenant, each.deliveries, each.deliveries[-1][0] + each.window)
            for tenant, each in spent.items()
            if each.window
        ]
        execute(self._address.using, RECORD, self._address.params(rates=json.dumps(rates)))


def forget(using: str) -> Iterator[None]:
    """Remove the deliveries that no rate counts any more. It yields between batches."""
    while execute(using, FORGET)[0][0] == BATCH:
        yield
