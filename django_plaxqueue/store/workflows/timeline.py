"""A workflow as an operator sees it: its steps in order, its events, its children and its parent."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from django_plaxqueue.store.jobs.waking import COUNTED
from django_plaxqueue.store.queries.scopes import read_by_index
from django_plaxqueue.store.workflows.steps import Kind
from django_plaxqueue.values.records import Record
from django_plaxqueue.values.scalars import site_time

#: The most steps, events and children of one step that are listed.
STEPS, EVENTS, CHILDREN = 200, 50, 10

State: TypeAlias = Literal["done", "failed", "timed out", "waiting", "unfinished"]


@dataclass(frozen=True, slots=True)
class StepInfo:
    name: str
    kind: Kind
    state: State
    started_at: datetime
    finished_at: datetime | None
    #: When a sleep ends, or the wait for an event times out.
    due_at: datetime | None
    #: A step's result, an event's payload, or the key that each() has got to.
    result: Any
    #: How many children it has, how many have ended if that is known, and how many have failed.
    #: While it waits, the count of failures stops at 1,000.
    children: int | None
    ended: int | None
    failed: int
    #: The first dead children, and all children where they are few.
    failed_ids: list[int]
    child_ids: list[int]


@dataclass(frozen=True, slots=True)
class EventInfo:
    name: str
    payload: Any
    sent_at: datetime


@dataclass(frozen=True, slots=True)
class ParentInfo:
    id: int
    step: str
    position: int


@dataclass(frozen=True, slots=True)
class Timeline:
    #: The latest, in the order in which they began, and how many came before them.
    steps: list[StepInfo]
    earlier: int
    events: list[EventInfo]
    parent: ParentInfo | None


_CHILDREN = "FROM plaxqueue_job WHERE gather_id = step.gather_id"
_DEAD = f"{_CHILDREN} AND status = (SELECT 'dead') ORDER BY position"

_STEPS = f"""
    SELECT name, kind, started_at, finished_at, due_at, result, size, total,
        CASE WHEN finished_at IS NULL THEN (SELECT count(*) FROM (SELECT {_DEAD} LIMIT {COUNTED}) AS dead)
            ELSE failed END,
        ARRAY(SELECT id {_DEAD} LIMIT {CHILDREN}),
        ARRAY(SELECT id {_CHILDREN} AND size <= {CHILDREN} ORDER BY position)
    FROM (
        SELECT *, count(*) OVER () AS total FROM plaxqueue_step
        WHERE job_id = %(id)s::bigint AND part = 'step'
        ORDER BY started_at DESC, name DESC LIMIT %(steps)s::int
    ) AS step ORDER BY started_at, name"""

_EVENTS = f"""
    SELECT name, result, started_at FROM plaxqueue_step WHERE job_id = %(id)s::bigint AND part = 'event'
    ORDER BY started_at DESC LIMIT {EVENTS}"""

_PARENT = """
    SELECT step.job_id, step.name, job.position FROM plaxqueue_job AS job
    JOIN plaxqueue_step AS step USING (gather_id) WHERE job.id = %(id)s::bigint"""


def of_job(using: str, job: Record) -> Timeline | None:
    """None for a job that has no steps, no events and no parent."""
    params = {"id": job.id, "steps": STEPS}
    steps, events, parents = (read_by_index(using, sql, params) for sql in (_STEPS, _EVENTS, _PARENT))
    if not (steps or events or parents):
        return None
    return Timeline(
        [_step(job, row) for row in steps],
        steps[0][7] - len(steps) if steps else 0,
        [EventInfo(name, json.loads(payload), site_time(at)) for name, payload, at in reversed(events)],
        ParentInfo(*parents[0]) if parents else None,
    )


def _step(job: Record, row: tuple[Any, ...]) -> StepInfo:
    name, kind, started, finished, due, result, size, _, failed, failed_ids, child_ids = row
    state: State
    if finished:
        state, ended = ("timed out" if kind == "event" else "failed") if failed else "done", size
    elif name == job.waiting_for:
        state, ended = "waiting", size and (job.progress or {}).get("done")
    else:
        state, ended = "unfinished", None
    return StepInfo(
        name,
        kind,
        state,
        site_time(started),
        finished and site_time(finished),
        due and site_time(due),
        json.loads(result or "null"),
        size,
        ended,
        failed if size else 0,
        failed_ids,
        child_ids,
    )
