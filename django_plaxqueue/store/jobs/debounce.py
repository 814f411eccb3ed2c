"""Sending with a debounce key: an INSERT that updates the key's waiting job, if it has one.

The update locks that job until the sender commits, so its run sees the sender's writes. A claim frees the
key by setting `started_at`. Runs do not overlap because every such job has a concurrency key.
"""

from collections.abc import Mapping

from django_plaxqueue.store.jobs import new_jobs, parking
from django_plaxqueue.store.jobs.transition import assignments, audit
from django_plaxqueue.store.statements import NOW, SHARE_LOCK, STATE

#: The jobs that hold their debounce key.
WAITING = "debounce_until IS NOT NULL AND status = 'ready' AND started_at IS NULL"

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
    """It returns each job's key, task and id, whether it was there already, and the time."""
    return new_jobs.insert(
        values,
        f"""{source} WHERE {STATE} = 'open' AND {SHARE_LOCK}
            ON CONFLICT (debounce_key, primitive_id, queue, coalesce(task, '')) WHERE {WAITING}
            DO UPDATE SET {assignments(_REPLACE)}""",
        None,
        now=now,
        returning={
            "debounce_key": "job.debounce_key",
            "task": "job.task",
            "replaced": "job.updated_at > job.created_at",
        },
        after=(
            f"sent AS ({audit('send', 'changed WHERE NOT replaced')})",
            f"debounced AS ({audit('debounce', 'changed WHERE replaced')})",
            f"made_way AS ({parking.notes(_REPLACED, tenant='tenant')})",
        ),
    ).select(f"SELECT debounce_key, task, id, replaced, {NOW} FROM changed")
