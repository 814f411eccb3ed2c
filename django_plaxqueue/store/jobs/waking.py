"""Waking the workflows whose wait is over.

Whatever could end a wait appends a note (a WaitCheck row) in its own statement: the end of a child, an
event, and the wait itself. A claim in the workflow's queue uses the notes up. Whoever sees the last note also
sees all that the others were about, so no counter is needed and no wake-up can be lost.
"""

from django_plaxqueue.store.db import notify
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs import parking
from django_plaxqueue.store.jobs.transition import READY, Transition, assignments
from django_plaxqueue.store.statements import HERE, NOW, TRY_SHARE_LOCK, Address
from django_plaxqueue.values.scalars import MAX_BATCH

DUE_NOTES = f"FROM plaxqueue_wait_check WHERE {HERE} AND due_at <= {NOW} ORDER BY due_at"

#: Follows FROM: as `due`, when to check the wait of `step`: at its deadline, and at once. The second finds
#: an event or a child's end whose own note was used up before the wait had committed.
NOTE_TIMES = f"""unnest(ARRAY[step.due_at, CASE WHEN step.kind <> 'sleep' THEN {NOW} END]) AS due
    WHERE due IS NOT NULL"""

#: The new `run_at` of a job that may be waiting, for a statement that ends any such wait.
RUN_AT = f"CASE WHEN job.waiting_for IS NULL THEN job.run_at ELSE {NOW} END"

#: Up to this many unfinished children are counted. With more, progress is the sum of the notes' `ended`.
COUNTED = 1000


def unfinished_children(gather_id: str, limit: object = "ALL") -> str:
    """SQL that counts them. It reads from the last, since ended children leave dead entries at the front."""
    return f"""(SELECT count(*) FROM (
        SELECT FROM unnest('{{ready,leased}}'::text[]) AS wanted, LATERAL (
            SELECT FROM plaxqueue_job WHERE gather_id = {gather_id} AND status = wanted
            ORDER BY position DESC LIMIT {limit}
        ) AS child LIMIT {limit}
    ) AS unfinished)"""


def progress(done: str, total: str) -> str:
    """SQL for a parent's `progress`."""
    return f"json_build_object('done', {done}, 'total', {total}, 'message', NULL)"


def step_of(job: str) -> str:
    """A lateral subquery for the step at which a job waits."""
    return f"""LATERAL (
        SELECT * FROM plaxqueue_step
        WHERE job_id = {job}.id AND part = 'step' AND name = {job}.waiting_for LIMIT 1)"""


def is_over(unfinished: str) -> str:
    """The condition that the wait of `step` is over, given how many of its children are unfinished."""
    return f"""(step.due_at <= {NOW} OR CASE step.kind
        WHEN 'children' THEN {unfinished} = 0
        WHEN 'event' THEN (
            SELECT true FROM plaxqueue_step WHERE (job_id, part, name) = (step.job_id, 'event', step.name)
        ) END) IS TRUE"""


_CHECK = f"""
    notes AS MATERIALIZED (
        SELECT ctid AS row_id, job_id, ended FROM plaxqueue_wait_check
        WHERE ctid = ANY(ARRAY(SELECT ctid {DUE_NOTES} LIMIT {MAX_BATCH})) AND {TRY_SHARE_LOCK}
        FOR UPDATE SKIP LOCKED
    ),
    noted AS MATERIALIZED (
        SELECT job_id, sum(ended) AS ended,
            (SELECT waiting_for IS NOT NULL FROM plaxqueue_job WHERE id = job_id) AS waits
        FROM notes GROUP BY job_id
    ),
    checked AS MATERIALIZED (
        SELECT job.id, step.size, {is_over("unfinished")} AS over, CASE
            WHEN unfinished < {COUNTED} THEN step.size - unfinished
            ELSE least((job.progress ->> 'done')::int + ended, step.size - {COUNTED})
        END AS done
        FROM noted, LATERAL (
            SELECT id, waiting_for, progress FROM plaxqueue_job
            WHERE waits AND id = job_id AND (waiting_for IS NOT NULL) IS TRUE FOR UPDATE SKIP LOCKED
        ) AS job, {step_of("job")} AS step,
        LATERAL (SELECT {unfinished_children("step.gather_id", COUNTED)} AS unfinished OFFSET 0) AS children
    )"""

_NEW_PROGRESS = f"""(
    SELECT {progress("done", "size")} FROM checked WHERE checked.id = job.id AND size IS NOT NULL)"""

_CLEAN_UP = f"""
    progressed AS (
        UPDATE plaxqueue_job AS job SET progress = {_NEW_PROGRESS}
        WHERE id = ANY(ARRAY(SELECT id FROM checked WHERE size IS NOT NULL AND NOT over))
    ),
    -- An event can commit just after its job was removed.
    orphans AS (
        DELETE FROM plaxqueue_step WHERE job_id = ANY(ARRAY(SELECT job_id FROM noted WHERE waits IS NULL))
    ),
    -- A workflow that someone else has locked keeps its notes.
    used AS (
        DELETE FROM plaxqueue_wait_check WHERE ctid = ANY(ARRAY(
            SELECT row_id FROM notes WHERE job_id NOT IN (
                SELECT job_id FROM noted WHERE waits AND job_id NOT IN (SELECT id FROM checked)
            )
        )) RETURNING 1
    )"""

WAKE = Transition(
    f"""UPDATE plaxqueue_job AS job
        SET waiting_for = NULL, run_at = {NOW}, updated_at = {NOW}, progress = {_NEW_PROGRESS},
            {assignments(parking.on_return())}
        WHERE id = ANY(ARRAY(SELECT id FROM checked WHERE over))""",
    READY,
    READY,
    "wake",
    before=(_CHECK,),
    after=(_CLEAN_UP,),
).select("SELECT (SELECT count(*) FROM used), (SELECT count(*) FROM changed)")


def wake(address: Address) -> bool:
    """Use up one batch of the queue's notes. Return whether more may be left."""
    [(used, woken)] = execute(address.using, WAKE, address.params())
    if woken:
        notify.wake(address)  # The caller may be a consumer of plain jobs, and these may be tasks.
    return bool(used == MAX_BATCH)
