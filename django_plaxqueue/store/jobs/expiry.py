"""Jobs that did not start by their `expires_at`. Claims leave them out, and this marks them dead."""

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import parking
from django_plaxqueue.store.jobs.deaths import announce
from django_plaxqueue.store.jobs.transition import DEAD, READY, Sample, Transition
from django_plaxqueue.store.statements import HERE, NOW, TRY_SHARE_LOCK, Address, first_of_each
from django_plaxqueue.values.records import EXPIRED
from django_plaxqueue.values.scalars import MAX_BATCH

_EXPIRING = "status = 'ready' AND expires_at IS NOT NULL"

#: The condition for a job that may still start.
IN_TIME = f"(expires_at > {NOW}) IS NOT FALSE"
#: Follows SELECT: the queue's jobs whose time is up.
EXPIRED_JOBS = f"FROM plaxqueue_job WHERE {HERE} AND {_EXPIRING} AND expires_at <= {NOW} ORDER BY expires_at"
#: For each primitive and queue, the time at which its next job expires.
EARLIEST = first_of_each("plaxqueue_job", _EXPIRING, ("primitive_id", "queue"), "expires_at")

EXPIRE = Transition(
    f"""UPDATE plaxqueue_job AS job SET {parking.UNPARK}, status = 'dead', completed_at = {NOW},
            updated_at = {NOW}, last_error = '{EXPIRED}', error_type = '{EXPIRED}'
        WHERE {TRY_SHARE_LOCK} AND id = ANY(ARRAY(
            SELECT id {EXPIRED_JOBS} LIMIT (SELECT {MAX_BATCH}) FOR UPDATE SKIP LOCKED
        ))""",
    READY,
    DEAD,
    "expire",
    Sample("'dead'"),
).select("SELECT id FROM changed")


def expire(address: Address) -> int:
    """Mark one batch of the queue's expired jobs dead. Return how many."""
    dead = [id for (id,) in execute(address.using, EXPIRE, address.params())]
    if dead:
        announce(address, dict.fromkeys(dead))
        notify.wake(address)  # Other jobs may have been waiting behind these.
    return len(dead)
