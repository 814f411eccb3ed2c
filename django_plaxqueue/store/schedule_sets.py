"""Whose declared schedules are in force, while several services, and versions of each, share a database.

A process knows its declarations as one set, by a digest, and each service has one set in force. Within
a service, a set that was first seen later is newer, and replaces an older one at once. An older set comes
back only by a rollback: a process that declares it has started since the newer one was stored, and the
newer one's processes are gone.
"""

import json
from datetime import datetime
from typing import Any, NamedTuple

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW

#: By name, each schedule's module and definition. A faulty declaration has None.
Definitions = dict[str, tuple[str, dict[str, Any]] | None]


class Candidate(NamedTuple):
    """A process's set, and when the process offered it."""

    digest: str
    service: str
    since: datetime


class InForce(NamedTuple):
    digest: str
    service: str | None
    partial: bool
    #: Whether a process that declares it may still be running.
    in_use: bool
    #: Whether none has been heard from for a minute.
    silent: bool
    #: None if an earlier release stored the set.
    definitions: Definitions | None


def _silent(name: str) -> str:
    return f"{name}.seen_at <= {NOW} - interval '1 minute'"


def _in_use(name: str) -> str:
    # A worker that stops cleanly removes its row, so there is then no need to wait the minute out.
    return f"""(NOT {_silent(name)} AND ({name}.partial
        OR EXISTS (SELECT FROM plaxqueue_worker WHERE started_at <= {name}.seen_at)))"""


def _same_service(name: str) -> str:
    return f"({name}.service = %(service)s::text) IS NOT FALSE"  # An earlier release's set has none.


#: Whether the candidate should replace its service's set. A partial set gives way to the service's workers.
WINS = f"""EXISTS (
    SELECT FROM plaxqueue_schedule_set AS mine
    LEFT JOIN plaxqueue_schedule_set AS stored ON stored.stored_at IS NOT NULL AND {_same_service("stored")}
    WHERE mine.digest = %(digest)s::text AND mine.stored_at IS NULL AND (
        stored.id IS NULL
        OR (NOT mine.partial, mine.id) > (NOT stored.partial, stored.id)
        OR stored.stored_at < %(since)s::timestamptz AND NOT {_in_use("stored")}
    ) AND NOT EXISTS (
        SELECT FROM plaxqueue_schedule_set AS other
        WHERE mine.partial AND NOT other.partial AND {_same_service("other")} AND {_in_use("other")}
    ))"""

_OTHER_SERVICE = """SELECT FROM plaxqueue_schedule_set AS other
    WHERE other.stored_at IS NOT NULL AND other.service <> %(service)s::text"""
OTHER_SERVICE_SILENT = f"EXISTS ({_OTHER_SERVICE} AND {_silent('other')})"

TOUCH = f"""
    UPDATE plaxqueue_schedule_set SET seen_at = {NOW} WHERE id = (
        SELECT id FROM plaxqueue_schedule_set
        WHERE digest = %(digest)s::text AND seen_at < {NOW} - interval '10 seconds' FOR UPDATE SKIP LOCKED
    )"""

OFFER = f"""
    INSERT INTO plaxqueue_schedule_set (digest, service, partial, definitions)
    VALUES (%(digest)s, %(service)s::text, %(partial)s, %(definitions)s::jsonb)
    ON CONFLICT (digest) DO UPDATE SET seen_at = {NOW},
        id = CASE WHEN %(newest)s THEN excluded.id ELSE plaxqueue_schedule_set.id END
    RETURNING seen_at, stored_at IS NOT NULL AND NOT EXISTS ({_OTHER_SERVICE} AND NOT {_in_use("other")})"""

TAKE_OVER = f"""
    WITH verdict AS MATERIALIZED (SELECT WHERE {WINS})
    UPDATE plaxqueue_schedule_set AS each SET stored_at = CASE WHEN digest = %(digest)s THEN {NOW} END
    FROM verdict WHERE digest = %(digest)s OR stored_at IS NOT NULL AND {_same_service("each")}"""

IN_FORCE = f"""
    SELECT digest, service, partial, {_in_use("each")}, {_silent("each")}, definitions::text
    FROM plaxqueue_schedule_set AS each WHERE stored_at IS NOT NULL ORDER BY NOT partial, id"""


def offer(
    using: str, digest: str, service: str, definitions: Definitions, *, partial: bool, newest: bool
) -> tuple[Candidate, bool]:
    """Make a set known, perhaps as the `newest` whatever its age.

    Also return whether the sets in force can stay: this is one of them, and the others are in use.
    """
    params = {"digest": digest, "service": service, "partial": partial, "newest": newest}
    [(now, settled)] = execute(using, OFFER, params | {"definitions": json.dumps(definitions)})
    return Candidate(digest, service, now), settled


def take_over(using: str, candidate: Candidate) -> list[InForce]:
    """Put the set in force if it wins. Return all that are, the one that counts most last.

    Nobody else changes them until the caller's transaction ends.
    """
    execute(using, "SELECT pg_advisory_xact_lock(hashtextextended('plaxqueue_schedule_set', 0)) IS NULL")
    execute(using, TAKE_OVER, candidate._asdict())
    return [InForce._make([*row, text and json.loads(text)]) for *row, text in execute(using, IN_FORCE)]


def retire(using: str, digest: str) -> None:
    sql = "UPDATE plaxqueue_schedule_set SET stored_at = NULL WHERE digest = %(digest)s"
    execute(using, sql, {"digest": digest})
