"""Leases that a cancel or a restore took away while their runs may still be going.

Such a run keeps its concurrency key until it reports its end, or until nobody renews its lease.
"""

from collections.abc import Sequence
from typing import TypeAlias

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import parking
from django_plaxqueue.store.statements import NOW, PRIMITIVE, Address, array
from django_plaxqueue.values.receipts import matches_in_sql

#: A job's id and its claim's token.
Lease: TypeAlias = tuple[int, str]

COPIED = ("primitive_id", "queue", "token", "concurrency_key", "priority", "lease", "lease_until")

#: Follows FROM: the primitive's revoked leases that still keep a key.
TAKEN_KEYS = f"""plaxqueue_revoked_lease
    WHERE primitive_id = {PRIMITIVE} AND lease_until > {NOW} AND concurrency_key IS NOT NULL"""


def notes(rows: str, due: str = "lease_until") -> str:
    """Have admission look at the keys of these revoked leases, by default when they run out."""
    return parking.notes(rows, due, many_queues=True)


def revoke(jobs: str) -> tuple[str, ...]:
    """Named subqueries that record the live leases among some jobs, which have the COPIED columns."""
    copied = ", ".join(COPIED)
    return (
        f"""revoked AS (
            INSERT INTO plaxqueue_revoked_lease (job_id, {copied})
            SELECT id, {copied} FROM {jobs} AS job WHERE lease_until > {NOW} RETURNING *)""",
        f"revoked_notes AS ({notes('revoked')})",
        f"forgotten AS ({_FORGET})",
    )


#: Removes the records of runs that never reported their end.
_FORGET = f"""
    DELETE FROM plaxqueue_revoked_lease WHERE id = ANY(ARRAY(
        SELECT id FROM plaxqueue_revoked_lease WHERE primitive_id = {PRIMITIVE} AND lease_until <= {NOW}
        FOR UPDATE SKIP LOCKED
    ))"""

# One that has run out keeps no key, and may be locked by an open transaction that is forgetting it.
FREE = f"""
    WITH freed AS (
        DELETE FROM plaxqueue_revoked_lease AS revoked
        USING unnest(%(ids)s::bigint[], %(tokens)s::text[]) AS given (id, token)
        WHERE revoked.job_id = given.id AND {matches_in_sql("revoked.token")} AND lease_until > {NOW}
        RETURNING revoked.*
    ), notes AS ({notes("freed", NOW)})
    SELECT DISTINCT primitive_id, queue FROM freed WHERE concurrency_key IS NOT NULL"""


def free_keys(using: str, leases: Sequence[Lease]) -> None:
    """Report that these runs have ended. It does nothing for a lease that was not revoked."""
    if leases:
        params = {"ids": array(id for id, _ in leases), "tokens": array(token for _, token in leases)}
        for primitive, queue in execute(using, FREE, params):
            notify.wake(Address(using, primitive, queue))
