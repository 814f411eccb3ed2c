"""Finding the jobs that will expire and the deaths that await an `on_dead`, by one look-up for each queue."""

from typing import NamedTuple

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import expiry, on_dead
from django_plaxqueue.store.statements import NOW, Address

PENDING = f"""
    SELECT g0, g1, task, date_part('epoch', first - {NOW}) FROM (
        SELECT g0, g1, NULL AS task, first FROM {expiry.EARLIEST} AS expiring
        UNION ALL SELECT g0, g1, g2, first FROM {on_dead.OLDEST} AS deaths
    ) AS pending"""


class Pending(NamedTuple):
    #: For each queue, the seconds until its next job expires. Negative where one is overdue.
    expiries: dict[Address, float]
    #: For each queue and task, the age in seconds of its oldest death. A plain job's task is empty.
    deaths: dict[tuple[Address, str], float]


def pending(using: str) -> Pending:
    found = Pending({}, {})
    for primitive, queue, task, wait in execute(using, PENDING):
        if task is None:
            found.expiries[Address(using, primitive, queue)] = wait
        else:
            found.deaths[Address(using, primitive, queue), task] = -wait
    return found
