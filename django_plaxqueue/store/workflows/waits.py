"""Beginning a wait, and the events that end one. jobs/waking.py has the other half."""

import json
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import waking
from django_plaxqueue.store.jobs.settle import FENCE
from django_plaxqueue.store.jobs.transition import LEASED, READY, UNLEASE, Transition, audit
from django_plaxqueue.store.queries.filters import NEVER
from django_plaxqueue.store.statements import NOW, PRIMITIVE, QUEUE, SHARE_LOCK, Address, from_now
from django_plaxqueue.store.workflows.steps import Kind


class Wait(NamedTuple):
    """A step that waits. Where it is stored already, its deadline and its children stay as they are."""

    name: str
    kind: Kind
    seconds: float | None = None
    until: datetime | None = None
    gather_id: UUID | None = None
    #: How many children it has, and how many of them have ended.
    size: int | None = None
    ended: int = 0


_STEP_AND_NOTES = f"""
    step AS (
        INSERT INTO plaxqueue_step AS old (job_id, name, kind, due_at, gather_id, size)
        SELECT id, %(name)s::text, %(kind)s::text,
            coalesce(%(until)s::timestamptz, {from_now("%(seconds)s::float8")}),
            %(gather_id)s::uuid, %(size)s::int
        FROM changed ON CONFLICT (job_id, part, name, page) DO UPDATE SET kind = old.kind
        RETURNING job_id, kind, due_at
    ),
    notes AS (
        INSERT INTO plaxqueue_wait_check (primitive_id, queue, job_id, due_at)
        SELECT {PRIMITIVE}, {QUEUE}, job_id, due
        FROM step, {waking.NOTE_TIMES}
    )"""

# The job stays in the claim index, where it keeps its concurrency key and no claim ever reaches it.
WAIT = Transition(
    f"""UPDATE plaxqueue_job AS job SET {UNLEASE}, status = 'ready', attempts = attempts - 1,
        run_at = {NEVER}, waiting_for = %(name)s::text, expires_at = NULL,
        progress = CASE WHEN %(size)s::int IS NULL THEN progress
            ELSE {waking.progress("%(ended)s::int", "%(size)s::int")} END
        FROM (SELECT %(id)s::bigint AS id, %(token)s::text AS token) AS given
        WHERE {FENCE} AND {SHARE_LOCK}""",
    LEASED,
    READY,
    "wait",
    after=(_STEP_AND_NOTES,),
    detail=True,
).select("SELECT FROM changed")

SEND_EVENT = f"""
    WITH changed AS (
        INSERT INTO plaxqueue_step (job_id, part, name, result, finished_at)
        SELECT id, 'event', %(name)s::text, %(payload)s::json, {NOW} FROM plaxqueue_job
        WHERE id = %(id)s::bigint AND (status <> 'done') IS TRUE AND {SHARE_LOCK}
        ON CONFLICT DO NOTHING RETURNING job_id AS id
    ),
    note AS (
        INSERT INTO plaxqueue_wait_check (primitive_id, queue, job_id)
        SELECT {PRIMITIVE}, {QUEUE}, id FROM changed
    ),
    audit AS ({audit("send_event", detail=True)})
    SELECT FROM changed"""

# An event that was sent after the deadline is late, however soon after it the workflow runs.
READ_EVENT = f"""
    SELECT event.result, step.due_at <= {NOW} FROM (SELECT) AS one
    LEFT JOIN plaxqueue_step AS step
        ON (step.job_id, step.part, step.name) = (%(id)s::bigint, 'step', %(name)s::text)
    LEFT JOIN plaxqueue_step AS event
        ON (event.job_id, event.part, event.name) = (%(id)s::bigint, 'event', %(name)s::text)
        AND (event.started_at > step.due_at) IS NOT TRUE"""


def begin(address: Address, id: int, token: str, wait: Wait) -> bool:
    """End a lease and give its attempt back, until the wait is over. Return False if the lease was lost."""
    params = address.params(id=id, token=token, detail=json.dumps({"step": wait.name}), **wait._asdict())
    if began := bool(execute(address.using, WAIT, params)):
        notify.wake(address)
    return began


def send_event(address: Address, id: int, name: str, payload: str) -> bool:
    """Return False if the job is done, or has an event of that name already."""
    params = address.params(id=id, name=name, payload=payload, detail=json.dumps({"event": name}))
    if sent := bool(execute(address.using, SEND_EVENT, params)):
        notify.wake(address)
    return sent


def read_event(address: Address, id: int, name: str) -> tuple[str | None, bool]:
    """The event's payload as JSON, if it came in time, and whether the wait's deadline has passed."""
    [(payload, is_due)] = execute(address.using, READ_EVENT, {"id": id, "name": name})
    return payload, bool(is_due)
