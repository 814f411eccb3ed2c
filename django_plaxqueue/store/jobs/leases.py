"""Keeping a lease alive, and finding out what became of one. None of this is audited."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Literal

from psycopg import IsolationLevel

from django_plaxqueue.store.db import session
from django_plaxqueue.store.db.database import connection_for, execute
from django_plaxqueue.store.jobs.settle import FENCE, Outcome, shows
from django_plaxqueue.store.statements import HERE, NOW, SHARE_LOCK, Address, array, from_now

#: How long to trust that a connection is at read committed. Asking is an eighth of a quick atomic job.
ISOLATION_SECONDS = 1.0
_STRICT = (IsolationLevel.REPEATABLE_READ, IsolationLevel.SERIALIZABLE)
_ONE = "FROM (SELECT %(id)s::bigint AS id, %(token)s::text AS token) AS given"
_CLAIMS = "unnest(%(ids)s::bigint[], %(tokens)s::text[]) AS given (id, token)"
# The caller's transaction may go on to settle the job. Locking the row before the primitive
# would deadlock with a restore.
_LIVE = f"{FENCE} AND {SHARE_LOCK}"

HEARTBEAT = f"""
    UPDATE plaxqueue_job AS job
    SET lease_until = greatest(lease_until, {from_now("coalesce(%(extend)s::float8, lease)")})
    {_ONE} WHERE {_LIVE} RETURNING lease_until"""

PROGRESS = f"UPDATE plaxqueue_job AS job SET progress = %(progress)s::json {_ONE} WHERE {_LIVE} RETURNING 1"

TO_PIN = """
    SELECT ARRAY(SELECT ctid::text FROM plaxqueue_job WHERE id = ANY(%(ids)s::bigint[]))
    WHERE %(chosen)s OR current_setting('transaction_isolation') NOT LIKE 'read%%'"""

PIN = f"""
    UPDATE plaxqueue_job SET lease_until = 'infinity' WHERE ctid = ANY(%(places)s::tid[])
    AND ((id, token) IN (SELECT * FROM {_CLAIMS}) AND lease_until > {NOW}) IS TRUE AND {SHARE_LOCK}
    RETURNING id"""

STANDING = f"""
    SELECT given.id, given.token, (
        SELECT CASE WHEN {shows("token")} AND lease_until > {NOW} THEN 'live'
            WHEN EXISTS (SELECT FROM unnest(token || lapsed) AS old WHERE {shows("old")}) THEN 'expired' END
        FROM plaxqueue_job WHERE id = given.id AND ({HERE}) IS TRUE
    ) FROM {_CLAIMS}"""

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


def to_pin(using: str, ids: Sequence[int]) -> list[str]:
    """Where the jobs' rows lie, if transactions here are above read committed. Ask before one begins.

    At serializable, looking them up by index inside it would make all atomic jobs conflict.
    """
    connection = connection_for(using)
    if connection.connection and monotonic() < session.of(connection.connection).read_committed_until:
        return []
    chosen = connection.settings_dict["OPTIONS"].get("isolation_level") in _STRICT
    if found := execute(using, TO_PIN, {"ids": array(ids), "chosen": chosen}):
        return list(found[0][0])
    session.of(connection.connection).read_committed_until = monotonic() + ISOLATION_SECONDS
    return []


def pin(address: Address, places: Sequence[str], claims: Sequence[Outcome]) -> set[int]:
    """Hold jobs by their row locks for the rest of this transaction, and return their ids.

    A renewal from another connection would otherwise make the transaction's own ack fail.
    """
    return {id for (id,) in execute(address.using, PIN, _params(address, claims, places=places))}


def avoid_scans(using: str) -> None:
    """For the ack of pinned jobs. At serializable, a scan of a small table conflicts with every other job."""
    execute(using, "SET LOCAL enable_seqscan = off", replan=False)


def standing(
    address: Address, claims: Sequence[Outcome]
) -> Mapping[tuple[int, str], Literal["live", "expired"] | None]:
    """For each id and token: live, expired, or None for one that is used or was never valid."""
    params = _params(address, claims)
    return {(id, token): state for id, token, state in execute(address.using, STANDING, params)}


def _params(address: Address, claims: Sequence[Outcome], **more: object) -> dict[str, object]:
    return address.params(ids=array(c.id for c in claims), tokens=array(c.token for c in claims), **more)


def renew(using: str, worker: str, ids: Sequence[int], due: Sequence[int]) -> tuple[list[int], list[int]]:
    """Renew a worker's `due` leases. Return those renewed, and those of `ids` that it has lost."""
    [(renewed, lost)] = execute(using, RENEW, {"worker": worker, "ids": array(ids), "due": array(due)})
    return renewed, lost
