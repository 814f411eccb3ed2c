"""Whose schedules are in force, while several versions of a site's code are running.

A process knows its declarations as one set, by a digest. A set that was first seen later is newer,
and replaces an older one at once. An older set comes back only by a rollback: a process that
declares it has started since the newer one was stored, and the newer one's processes are gone.
"""

from datetime import datetime
from typing import NamedTuple

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW


class Candidate(NamedTuple):
    """A process's set, and when the process came forward with it."""

    digest: str
    since: datetime


def _in_use(name: str) -> str:
    # A worker that stops cleanly removes its row, so there is then no need to wait the minute out.
    return f"""({name}.seen_at > {NOW} - interval '1 minute' AND ({name}.partial
        OR EXISTS (SELECT FROM plaxqueue_worker WHERE started_at <= {name}.seen_at)))"""


#: Whether the candidate should replace the set in force. A partial set gives way to every worker.
WINS = f"""EXISTS (
    SELECT FROM plaxqueue_schedule_set AS mine
    LEFT JOIN plaxqueue_schedule_set AS stored ON stored.stored_at IS NOT NULL
    WHERE mine.digest = %(digest)s::text AND mine.stored_at IS NULL AND (
        stored.id IS NULL
        OR (NOT mine.partial, mine.id) > (NOT stored.partial, stored.id)
        OR stored.stored_at < %(since)s::timestamptz AND NOT {_in_use("stored")}
    ) AND NOT EXISTS (
        SELECT FROM plaxqueue_schedule_set AS other
        WHERE mine.partial AND NOT other.partial AND {_in_use("other")}
    ))"""

TOUCH = f"""
    UPDATE plaxqueue_schedule_set SET seen_at = {NOW} WHERE id = (
        SELECT id FROM plaxqueue_schedule_set
        WHERE digest = %(digest)s::text AND seen_at < {NOW} - interval '10 seconds' FOR UPDATE SKIP LOCKED
    )"""

OFFER = f"""
    INSERT INTO plaxqueue_schedule_set (digest, partial) VALUES (%(digest)s, %(partial)s)
    ON CONFLICT (digest) DO UPDATE SET seen_at = {NOW},
        id = CASE WHEN %(newest)s THEN excluded.id ELSE plaxqueue_schedule_set.id END
    RETURNING seen_at, stored_at IS NOT NULL"""

TAKE_OVER = f"""
    WITH verdict AS MATERIALIZED (SELECT WHERE {WINS})
    UPDATE plaxqueue_schedule_set SET stored_at = CASE WHEN digest = %(digest)s THEN {NOW} END
    FROM verdict WHERE digest = %(digest)s OR stored_at IS NOT NULL RETURNING 1"""


def offer(using: str, digest: str, *, partial: bool, newest: bool) -> tuple[Candidate, bool]:
    """Make a set known, perhaps as the `newest` whatever its age. Also return whether it is in force."""
    [(now, stored)] = execute(using, OFFER, {"digest": digest, "partial": partial, "newest": newest})
    return Candidate(digest, now), stored


def take_over(using: str, candidate: Candidate) -> bool:
    """Put the set in force if it wins. The caller then stores its schedules, in the same transaction."""
    execute(using, "SELECT pg_advisory_xact_lock(hashtextextended('plaxqueue_schedule_set', 0)) IS NULL")
    return bool(execute(using, TAKE_OVER, candidate._asdict()))
