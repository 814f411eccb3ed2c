"""Admission: using up the notes of parking.py, and unparking the jobs whose wait is over.

A concurrency key has one holder at a time: the one unfinished job with that key that is not parked.
For each noted key that has no holder and no revoked lease, the first due job becomes the holder.
"""

from contextlib import nullcontext

from django.db import IntegrityError

from django_plaxqueue.store.db.database import connection_for, execute, transaction
from django_plaxqueue.store.jobs.parking import Reason, parked_for
from django_plaxqueue.store.jobs.revoked import TAKEN_KEYS
from django_plaxqueue.store.statements import HERE, NOW, QUEUE, TRY_SHARE_LOCK, Address
from django_plaxqueue.values.scalars import MAX_BATCH

ROUNDS = 200

DUE_NOTES = f"FROM plaxqueue_key_check WHERE {HERE} AND due_at <= {NOW} ORDER BY due_at"

# Where a few keys have all the notes there is little to admit, so a round has time to clear more of them.
_NOTES_TO_CLEAR = f"SELECT {MAX_BATCH} * least(count(*) / greatest(count(DISTINCT key), 1), 10) FROM notes"

# Notes and locked jobs never move, so they are found again by ctid, which needs no index.
ADMIT = f"""
    WITH notes AS MATERIALIZED (
        SELECT id, concurrency_key AS key FROM plaxqueue_key_check
        WHERE ctid = ANY(ARRAY(SELECT ctid {DUE_NOTES} LIMIT {MAX_BATCH})) AND {TRY_SHARE_LOCK}
        ORDER BY priority DESC, due_at, id LIMIT %(limit)s::int FOR UPDATE SKIP LOCKED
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
            WHERE {HERE} AND concurrency_key = key AND NOT parked AND completed_at IS NULL
        ) IS NULL AND key NOT IN (SELECT concurrency_key FROM {TAKEN_KEYS} AND queue = {QUEUE})
    ),
    admitted AS (
        UPDATE plaxqueue_job SET parked = false WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM plaxqueue_job
            WHERE id = ANY(ARRAY(SELECT id FROM heads)) AND parked IS TRUE FOR UPDATE SKIP LOCKED
        )) RETURNING id
    ),
    -- A key whose first job is locked keeps its note, in case that transaction rolls back.
    -- Other keys lose all of their notes in sight, or a busy producer would outrun admission.
    used AS (
        DELETE FROM plaxqueue_key_check WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM plaxqueue_key_check
            WHERE ctid = ANY(ARRAY(SELECT ctid {DUE_NOTES} LIMIT ({_NOTES_TO_CLEAR})))
            AND (concurrency_key IN (
                SELECT key FROM notes WHERE key NOT IN (
                    SELECT key FROM heads WHERE id IS NOT NULL AND id NOT IN (SELECT id FROM admitted)
                )
            )) IS TRUE FOR UPDATE SKIP LOCKED
        )) RETURNING id
    )
    SELECT (SELECT count(*) FROM used), (SELECT count(*) FROM admitted)"""


def admit(address: Address, enough: int | None = None, rounds: int = ROUNDS) -> bool:
    """Give free keys their next holder: all of them, or only `enough`. Return whether notes may be left.

    What is admitted inside a transaction stays locked until it ends, so take no more than needed.
    """
    limit = enough or MAX_BATCH
    own = connection_for(address.using).get_autocommit()
    # Bounded, since producers could keep it busy for ever. The next claim goes on with what is left.
    for _ in range(rounds):
        try:
            with nullcontext() if own else transaction(address.using):
                [(used, admitted)] = execute(address.using, ADMIT, address.params(limit=limit))
        except IntegrityError:
            continue  # Someone else gave one of these keys a holder at the same moment.
        if used < limit or (enough and (limit := limit - admitted) <= 0):
            return False
    return True
