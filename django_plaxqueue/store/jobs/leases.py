"""Keeping a lease alive, and finding out what became of one. None of this is audited."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Literal

from psycopg import IsolationLevel

from django_plaxqueue.store.db import session
from django_plaxqueue.store.db.database import connection_for, execute
from django_plaxqueue.store.jobs import revoked
from django_plaxqueue.store.jobs.revoked import Lease as Lease
from django_plaxqueue.store.jobs.revoked import free_keys as free_keys
from django_plaxqueue.store.jobs.settle import FENCE, Outcome
from django_plaxqueue.store.statements import HERE, NOW, SHARE_LOCK, Address, array, from_now
from django_plaxqueue.values.receipts import matches_in_sql

#: How long to trust that a connection is at read committed. Asking is an eighth of a quick atomic job.
ISOLATION_SECONDS = 1.0
#: In seconds, for a job that is claimed and settled in one transaction. Its row lock protects it.
UNSEEN_LEASE = 365 * 86_400.0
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
    WHERE %(chosen)s::bool OR current_setting('transaction_isolation') NOT LIKE 'read%%'"""

PIN = f"""
    UPDATE plaxqueue_job SET lease_until = {from_now(str(UNSEEN_LEASE))} WHERE ctid = ANY(%(ctids)s::tid[])
    AND ((id, token) IN (SELECT * FROM {_CLAIMS}) AND lease_until > {NOW}) IS TRUE AND {SHARE_LOCK}
    RETURNING id"""

STATES = f"""
    SELECT given.id, given.token, (
        SELECT CASE WHEN {matches_in_sql("token")} AND lease_until > {NOW} THEN 'live'
            WHEN EXISTS (SELECT FROM unnest(token || lapsed) AS old WHERE {matches_in_sql("old")})
            THEN 'expired' END
        FROM plaxqueue_job WHERE id = given.id AND ({HERE}) IS TRUE
    ) FROM {_CLAIMS}"""

_EXTEND = f"lease_until = greatest(lease_until, {from_now('lease')})"

# A locked row is skipped, not waited for: the next round tries it again.
RENEW_CLAIMS = f"""
    WITH due AS (
        SELECT * FROM unnest((SELECT %(due_ids)s::bigint[]), (SELECT %(due_tokens)s::text[]))
            AS due (id, token)
    ),
    jobs AS (
        UPDATE plaxqueue_job SET {_EXTEND} WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_job
            WHERE id = ANY(ARRAY(SELECT id FROM due)) AND ((id, token) IN (SELECT * FROM due)) IS TRUE
            FOR UPDATE SKIP LOCKED
        )) RETURNING id, token
    ),
    revoked AS (
        UPDATE plaxqueue_revoked_lease SET {_EXTEND} WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_revoked_lease
            WHERE job_id = ANY(ARRAY(SELECT id FROM due)) AND ((job_id, token) IN (SELECT * FROM due)) IS TRUE
            FOR UPDATE SKIP LOCKED
        )) RETURNING *
    ),
    notes AS ({revoked.notes("revoked")})
    SELECT 'renewed', id, token FROM jobs
    UNION ALL SELECT 'renewed', job_id, token FROM revoked
    UNION ALL SELECT 'lost', id, token FROM (
        SELECT * FROM {_CLAIMS} UNION SELECT * FROM due
    ) AS given WHERE (
        SELECT token = given.token OR status = 'done' AND (given.token = ANY(lapsed)) IS NOT TRUE
            AND given.token <> ALL(ARRAY(SELECT token FROM plaxqueue_revoked_lease WHERE job_id = given.id))
        FROM plaxqueue_job WHERE id = given.id
    ) IS NOT TRUE"""


def renew_claims(using: str, held: Sequence[Lease], due: Sequence[Lease]) -> tuple[set[Lease], set[Lease]]:
    """Renew the `due` leases. Return those that were renewed, and those of `held` that are lost.

    A revoked lease is both: its run should stop, and keeps its concurrency key until it has.
    """
    params = {
        "ids": array(id for id, _ in held),
        "tokens": array(token for _, token in held),
        "due_ids": array(id for id, _ in due),
        "due_tokens": array(token for _, token in due),
    }
    found: dict[str, set[Lease]] = {"renewed": set(), "lost": set()}
    for what, id, token in execute(using, RENEW_CLAIMS, params):
        found[what].add((id, token))
    return found["renewed"], found["lost"]


def heartbeat(address: Address, id: int, token: str, extend: float | None) -> bool:
    return bool(execute(address.using, HEARTBEAT, address.params(id=id, token=token, extend=extend)))


def progress(address: Address, id: int, token: str, progress: str) -> bool:
    return bool(execute(address.using, PROGRESS, address.params(id=id, token=token, progress=progress)))


def to_pin(using: str, ids: Sequence[int]) -> list[str]:
    """The jobs' ctids, if transactions here are above read committed. Ask before one begins.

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


def pin(address: Address, ctids: Sequence[str], claims: Sequence[Outcome]) -> set[int]:
    """Hold jobs by their row locks for the rest of this transaction, and return their ids.

    A renewal from another connection would otherwise make the transaction's own ack fail.
    """
    return {id for (id,) in execute(address.using, PIN, _params(address, claims, ctids=ctids))}


def avoid_scans(using: str) -> None:
    """For the ack of pinned jobs. At serializable, a scan of a small table conflicts with every other job."""
    execute(using, "SET LOCAL enable_seqscan = off", replan=False)


def states(
    address: Address, claims: Sequence[Outcome]
) -> Mapping[tuple[int, str], Literal["live", "expired"] | None]:
    """For each id and token: live, expired, or None for one that is used or was never valid."""
    params = _params(address, claims)
    return {(id, token): state for id, token, state in execute(address.using, STATES, params)}


def _params(address: Address, claims: Sequence[Outcome], **more: object) -> dict[str, object]:
    return address.params(ids=array(c.id for c in claims), tokens=array(c.token for c in claims), **more)
