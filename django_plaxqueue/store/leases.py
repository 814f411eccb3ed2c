"""Keeping a lease alive, and finding out what became of one. None of this is audited."""

from collections.abc import Mapping, Sequence
from typing import Literal

from django_plaxqueue.store.database import execute
from django_plaxqueue.store.settle import FENCE, Outcome
from django_plaxqueue.store.statements import HERE, NOW, SHARE_LOCK, Address, array, from_now

_ONE = "FROM (SELECT %(id)s::bigint AS id, %(token)s::uuid AS token) AS given"
# The caller's transaction may go on to settle the job. Locking the row before the primitive
# would deadlock with a restore.
_LIVE = f"{FENCE} AND {SHARE_LOCK}"

HEARTBEAT = f"""
    UPDATE plaxqueue_job AS job
    SET lease_until = greatest(lease_until, {from_now("coalesce(%(extend)s::float8, lease)")})
    {_ONE} WHERE {_LIVE} RETURNING lease_until"""

PROGRESS = f"UPDATE plaxqueue_job AS job SET progress = %(progress)s::json {_ONE} WHERE {_LIVE} RETURNING 1"

PIN = f"""
    UPDATE plaxqueue_job AS job SET lease_until = 'infinity' {_ONE}
    WHERE {FENCE} AND CASE WHEN current_setting('transaction_isolation') NOT LIKE 'read%%'
        THEN {SHARE_LOCK} END
    RETURNING 1"""

STANDING = f"""
    SELECT given.id, given.token::text, (
        SELECT CASE WHEN token = given.token AND lease_until > {NOW} THEN 'live'
            WHEN token = given.token OR given.token = ANY(lapsed) THEN 'expired' END
        FROM plaxqueue_job WHERE id = given.id AND ({HERE}) IS TRUE
    ) FROM unnest(%(ids)s::bigint[], %(tokens)s::uuid[]) AS given (id, token)"""

# A locked row is skipped, not waited for: the next round tries it again.
RENEW = f"""
    WITH renewed AS (
        UPDATE plaxqueue_job SET lease_until = greatest(lease_until, {from_now("lease")})
        WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_job
            WHERE id = ANY((SELECT %(due)s::bigint[])::bigint[]) AND token IS NOT NULL AND worker = %(worker)s
            FOR UPDATE SKIP LOCKED
        )) RETURNING id
    )
    SELECT ARRAY(SELECT id FROM renewed), ARRAY(
        SELECT given.id FROM unnest(%(ids)s::bigint[]) AS given (id) WHERE (
            SELECT worker = %(worker)s AND (token IS NOT NULL OR status = 'done')
            FROM plaxqueue_job WHERE id = given.id
        ) IS NOT TRUE
    )"""


def heartbeat(address: Address, id: int, token: str, extend: float | None) -> bool:
    return bool(execute(address.using, HEARTBEAT, address.params(id=id, token=token, extend=extend)))


def progress(address: Address, id: int, token: str, progress: str) -> bool:
    return bool(execute(address.using, PROGRESS, address.params(id=id, token=token, progress=progress)))


def pin(address: Address, id: int, token: str) -> bool:
    """Above read committed, hold the job by its row lock for the rest of this transaction.

    A renewal from another connection would otherwise make the transaction's own ack fail.
    """
    return bool(execute(address.using, PIN, address.params(id=id, token=token)))


def standing(
    address: Address, claims: Sequence[Outcome]
) -> Mapping[tuple[int, str], Literal["live", "expired"] | None]:
    """For each id and token: live, expired, or None for one that is used or was never valid."""
    params = address.params(ids=array(c.id for c in claims), tokens=array(c.token for c in claims))
    return {(id, token): state for id, token, state in execute(address.using, STANDING, params)}


def renew(using: str, worker: str, ids: Sequence[int], due: Sequence[int]) -> tuple[list[int], list[int]]:
    """Renew a worker's `due` leases. Return those renewed, and those of `ids` that it has lost."""
    [(renewed, lost)] = execute(using, RENEW, {"worker": worker, "ids": array(ids), "due": array(due)})
    return renewed, lost
