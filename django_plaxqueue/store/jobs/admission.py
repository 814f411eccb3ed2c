"""Admission: using up the notes of concurrency keys, and passing each free key to its next job.

A key has one holder at a time. For each noted key that has no holder and no revoked lease, the first due
job becomes the holder. It goes into the claim index, or into its tenant's line.
"""

from contextlib import nullcontext

from django.db import IntegrityError

from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.jobs import debounce, parking
from django_plaxqueue.store.jobs.parking import Reason, parked_for
from django_plaxqueue.store.jobs.revoked import TAKEN_KEYS
from django_plaxqueue.store.jobs.transition import assignments
from django_plaxqueue.store.statements import HERE, NOW, QUEUE, TRY_SHARE_LOCK, Address, first_of_each
from django_plaxqueue.values.scalars import MAX_BATCH

ROUNDS = 200

DUE_NOTES = f"FROM plaxqueue_key_check WHERE {HERE} AND due_at <= {NOW} ORDER BY due_at"

# How many notes a round may delete: up to ten batches where few keys have many each, as it admits few jobs.
_NOTES_TO_CLEAR = f"SELECT {MAX_BATCH} * least(count(*) / greatest(count(DISTINCT key), 1), 10) FROM notes"

_OF_TENANTS = f"{HERE} AND tenant IS NOT NULL"
_EACH_TENANTS_FIRST = first_of_each("plaxqueue_key_check", _OF_TENANTS, ("tenant",), "due_at")
_EACH_TENANTS_OLDEST = f"""
    WITH tenants AS MATERIALIZED (
        SELECT g0 AS name FROM {_EACH_TENANTS_FIRST} AS each WHERE first <= {NOW} LIMIT {MAX_BATCH}
    )
    SELECT note.ctid FROM tenants, LATERAL (
        SELECT * FROM (
            -- Compared as rows, which the index by time alone cannot serve.
            SELECT ctid FROM plaxqueue_key_check
            WHERE {_OF_TENANTS} AND (tenant, due_at) BETWEEN (name, '-infinity') AND (name, {NOW})
            ORDER BY tenant, due_at LIMIT (SELECT greatest(%(limit)s::int / count(*), 1) FROM tenants)
        ) AS own LIMIT {MAX_BATCH}
    ) AS note"""


def _statement(candidates: str, deletable: str, order: str) -> str:
    """`candidates` selects the notes to act on, and `deletable` those that may be deleted with them.

    Notes and locked jobs never move, so a ctid finds them with no index.
    """
    return f"""
    WITH notes AS MATERIALIZED (
        SELECT ctid AS row_id, concurrency_key AS key FROM plaxqueue_key_check
        WHERE ctid = ANY(ARRAY({candidates})) AND {TRY_SHARE_LOCK}
        {order} FOR UPDATE SKIP LOCKED
    ),
    heads AS MATERIALIZED (
        SELECT key, (
            SELECT id FROM plaxqueue_job
            WHERE {HERE} AND concurrency_key = key AND {parked_for(Reason.KEY)} AND run_at <= {NOW}
            ORDER BY run_at, id LIMIT 1
        ) AS id
        FROM (SELECT DISTINCT key FROM notes) AS keys
        WHERE (
            SELECT id FROM plaxqueue_job
            WHERE {HERE} AND concurrency_key = key AND {parking.HOLDS_KEY}
        ) IS NULL AND key NOT IN (SELECT concurrency_key FROM {TAKEN_KEYS} AND queue = {QUEUE})
    ),
    admitted AS (
        UPDATE plaxqueue_job AS job SET {assignments(parking.on_return())} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM plaxqueue_job AS head WHERE id = ANY(ARRAY(SELECT id FROM heads))
            AND ({parked_for(Reason.KEY)} AND NOT ({debounce.MUST_WAIT})) IS TRUE
            FOR UPDATE SKIP LOCKED
        )) RETURNING id, {", ".join(parking.TENANT_NOTE_COLUMNS)}
    ),
    passed_over AS MATERIALIZED (
        SELECT key, id FROM heads WHERE id IS NOT NULL AND id NOT IN (SELECT id FROM admitted)
    ),
    lined_up AS ({parking.tenant_notes("admitted")}),
    -- A key whose first job is locked, or must wait, keeps its note: it still has no holder.
    -- Other keys lose all of their deletable notes, or a busy producer would outrun admission.
    used AS (
        DELETE FROM plaxqueue_key_check WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM plaxqueue_key_check
            WHERE ctid = ANY(ARRAY({deletable}))
            AND (concurrency_key IN (
                SELECT key FROM notes WHERE key NOT IN (SELECT key FROM passed_over)
            )) IS TRUE FOR UPDATE SKIP LOCKED
        )) RETURNING id
    )
    SELECT (SELECT count(*) FROM used), (SELECT count(*) FROM admitted), ARRAY(SELECT id FROM passed_over)"""


ADMIT = _statement(
    f"SELECT ctid {DUE_NOTES} LIMIT {MAX_BATCH}",
    f"SELECT ctid {DUE_NOTES} LIMIT ({_NOTES_TO_CLEAR})",
    "ORDER BY priority DESC, due_at, id LIMIT %(limit)s::int",
)
ADMIT_FOR_EACH_TENANT = _statement(_EACH_TENANTS_OLDEST, "SELECT row_id FROM notes", "")


def admit(address: Address, enough: int | None = None, rounds: int = ROUNDS) -> bool:
    """Give free keys their next holder: all of them, or only `enough`. Return whether notes may be left.

    What is admitted inside a transaction stays locked until it ends, so take no more than needed.
    """
    limit = enough or MAX_BATCH
    # Bounded, since producers could keep it busy for ever. The next claim goes on with what is left.
    for _ in range(rounds):
        more, admitted = _run(address, ADMIT, limit)
        if not more:
            return False
        if enough and (limit := limit - admitted) <= 0:
            break
    # The oldest notes may all be one tenant's.
    _run(address, ADMIT_FOR_EACH_TENANT, enough or MAX_BATCH)
    return limit > 0


def _run(address: Address, sql: str, limit: int) -> tuple[bool, int]:
    """Whether another round may admit more, and how many jobs this one admitted."""
    try:
        with nullcontext() if connection_for(address.using).get_autocommit() else transaction(address.using):
            [(used, admitted, passed_over)] = execute(address.using, sql, address.params(limit=limit))
    except IntegrityError:
        return True, 0  # Someone else gave one of these keys a holder at the same moment.
    postponed = passed_over and execute(address.using, debounce.POSTPONE, address.params(ids=passed_over))
    return used >= limit or bool(postponed), admitted
