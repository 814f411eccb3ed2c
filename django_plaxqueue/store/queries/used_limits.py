"""Which of a queue's limits are used up, and so hold its jobs back."""

from typing import Any

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import limits
from django_plaxqueue.store.jobs.allowance import Allowance
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.limits import parse_rate

#: A limit counts as used up from this share of it, since room that is freed is not taken again at once.
NEARLY_ALL = 0.8


def used_up(address: Address) -> dict[str, Any]:
    """By name, the limits that are used up now, or nearly."""
    [(now, _, _, stored, deliveries)] = execute(address.using, limits.READ, address.params())
    in_force, found = limits.effective(address.queue, stored), {}
    if rate := in_force["rate"]:
        delivered = sum(count for _, count in Allowance(in_force, now, 0, deliveries).deliveries)
        if delivered >= parse_rate(rate)[0] * NEARLY_ALL:
            found["rate"] = rate
    if most := in_force["max_in_flight"]:
        [(running,)] = execute(address.using, limits.IN_FLIGHT, address.params(limit=most))
        if running >= most * NEARLY_ALL:
            found["max_in_flight"] = most
    return found
