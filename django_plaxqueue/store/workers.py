"""The register of running workers."""

from typing import Any

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW

#: A worker reports this often. It counts as alive for ALIVE seconds, and its row goes after FORGOTTEN.
REPORT_EVERY = 5.0
ALIVE = 30.0
FORGOTTEN = 120.0

REPORT = f"""
    WITH forgotten AS (
        DELETE FROM plaxqueue_worker WHERE id IN (
            SELECT id FROM plaxqueue_worker
            WHERE seen_at < {NOW} - interval '{FORGOTTEN} seconds' AND name <> %(name)s FOR UPDATE SKIP LOCKED
        )
    )
    INSERT INTO plaxqueue_worker (
        name, host, pid, version, queues, any_task, "group", primitive,
        processes, concurrency, running, stopping, stalled
    ) VALUES (
        %(name)s, %(host)s, %(pid)s, %(version)s, %(queues)s::text[], %(any_task)s, %(group)s, %(primitive)s,
        %(processes)s, %(concurrency)s, %(running)s::bigint[], %(stopping)s, %(stalled)s
    )
    ON CONFLICT (name) DO UPDATE
    SET running = excluded.running, stopping = excluded.stopping, stalled = excluded.stalled,
        seen_at = {NOW}"""


def report(using: str, *, stalled: bool = False, **fields: Any) -> None:
    execute(using, REPORT, fields | {"stalled": stalled})


def remove(using: str, name: str) -> None:
    execute(using, "DELETE FROM plaxqueue_worker WHERE name = %(name)s", {"name": name})
