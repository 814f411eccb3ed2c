"""Sending with a debounce key: an INSERT that updates the key's waiting job, if it has one.

The update locks that job until the sender commits, so its run sees the sender's writes. A claim frees the
key by setting `started_at`. Runs do not overlap because every such job has a concurrency key. Where the
sends gave different ones, admission checks MUST_WAIT.
"""

from collections.abc import Mapping

from django_plaxqueue.store.jobs import new_jobs, parking
from django_plaxqueue.store.jobs.revoked import TAKEN_KEYS
from django_plaxqueue.store.jobs.transition import assignments, audit, columns
from django_plaxqueue.store.jobs.unique_keys import DEBOUNCE
from django_plaxqueue.store.statements import HERE, NOW, QUEUE, SHARE_LOCK, STATE, TRY_SHARE_LOCK, from_now

_SAME_DEBOUNCE = f"({DEBOUNCE.sql()}) = ({DEBOUNCE.sql('head')}) AND concurrency_key <> head.concurrency_key"
#: The condition that the job `head` follows one with its debounce key and another concurrency key: one
#: that is unfinished, or one that was cancelled and is still running.
MUST_WAIT = f"""head.debounce_key IS NOT NULL AND (
    (
        SELECT true FROM plaxqueue_job WHERE debounce_key = head.debounce_key AND {HERE}
        AND completed_at IS NULL AND ({_SAME_DEBOUNCE} AND (id < head.id OR {parking.HOLDS_KEY})) IS TRUE
        LIMIT 1
    ) OR (
        SELECT true FROM plaxqueue_job
        WHERE id = ANY(ARRAY(SELECT job_id FROM {TAKEN_KEYS} AND queue = {QUEUE}))
        AND ({_SAME_DEBOUNCE}) IS TRUE LIMIT 1
    )) IS TRUE"""

#: Puts off by a second each of the given jobs that MUST_WAIT, to be checked again then: the end of the job
#: before it leaves a note only for its own concurrency key. Meanwhile later jobs can take the key.
POSTPONE = f"""
    WITH postponed AS (
        UPDATE plaxqueue_job SET run_at = {from_now("1")} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM plaxqueue_job AS head WHERE id = ANY(%(ids)s::bigint[]) AND {TRY_SHARE_LOCK}
            AND ({parking.parked_for(parking.Reason.KEY)} AND {MUST_WAIT}) IS TRUE FOR UPDATE SKIP LOCKED
        )) RETURNING run_at, tenant, {", ".join(parking.NOTE_COLUMNS)}
    ) {parking.notes("postponed", "run_at", tenant="tenant")} RETURNING 1"""

_RUN_AT = "least(excluded.run_at, job.debounce_until)"
# A job that is put off gives up its concurrency key. One that is due keeps it, or a steady stream of sends
# could park it again each time before a claim came.
_PUT_OFF = f"{_RUN_AT} > {NOW}"
_REPLACED = "(SELECT * FROM changed WHERE replaced) AS replaced_jobs"
_REPLACE = {
    "body": "excluded.body",
    "meta": "excluded.meta",
    "expires_at": "excluded.expires_at",
    "run_at": _RUN_AT,
    "debounce_until": "least(excluded.debounce_until, job.debounce_until)",
    "parked": f"job.parked OR {_PUT_OFF}",
    "parked_for": f"CASE WHEN {_PUT_OFF} THEN excluded.parked_for ELSE job.parked_for END",
    # Always later than created_at, which tells an update from an insert.
    "updated_at": f"greatest({NOW}, job.created_at + interval '1 microsecond')",
}


def statement(values: Mapping[str, str], source: str, now: str) -> str:
    """It returns each job's DEBOUNCE key and id, whether it was there already, and the time."""
    return new_jobs.insert(
        values,
        f"""{source} WHERE {STATE} = 'open' AND {SHARE_LOCK}
            ON CONFLICT (primitive_id, queue, {DEBOUNCE.sql()}) WHERE {DEBOUNCE.holds}
            DO UPDATE SET {assignments(_REPLACE)}""",
        None,
        now=now,
        returning=columns(*DEBOUNCE.columns) | {"replaced": "job.updated_at > job.created_at"},
        after=(
            f"sent AS ({audit('send', 'changed WHERE NOT replaced')})",
            f"debounced AS ({audit('debounce', 'changed WHERE replaced')})",
            f"made_way AS ({parking.notes(_REPLACED, tenant='tenant')})",
        ),
    ).select(f"SELECT {DEBOUNCE.sql()}, id, replaced, {NOW} FROM changed")
