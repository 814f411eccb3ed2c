"""What an operator's action on a workflow means for its steps and its children. actions.py applies it.

A step that has children shares a random `gather_id` with them.
"""

from collections.abc import Sequence
from uuid import UUID

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import Address, array
from django_plaxqueue.values.workflows import CHILD_FAILED

#: The condition, in a queryset of jobs, that no unfinished or dead workflow has the job for a child.
NOT_NEEDED = """(gather_id IS NULL OR (
    SELECT parent.status <> 'done' FROM plaxqueue_job AS parent
    WHERE parent.id = (SELECT job_id FROM plaxqueue_step WHERE gather_id = plaxqueue_job.gather_id)
) IS NOT TRUE)"""

#: For a requeue: a workflow that was done starts afresh. Its steps go, and so its link to its children.
START_AFRESH = """afresh AS (
    DELETE FROM plaxqueue_step WHERE job_id = ANY(ARRAY(
        SELECT id FROM picked WHERE status = 'done' AND (id IN (SELECT id FROM changed)) IS TRUE
    )))"""

#: The changed jobs that had children when the statement began.
PARENTS = """ARRAY(
    SELECT DISTINCT job_id FROM plaxqueue_step
    WHERE job_id = ANY(ARRAY(SELECT id FROM changed)) AND part = 'step' AND size > 0)"""

_GATHERS = "job_id = ANY(%(ids)s::bigint[]) AND part = 'step' AND size > 0"

# It descends through finished children too, since one of their children may have been replayed.
BELOW = """
    WITH RECURSIVE tree AS (
        SELECT unnest(%(gathers)s::uuid[]) AS gather_id
        UNION ALL
        SELECT step.gather_id FROM tree,
            LATERAL (SELECT id FROM plaxqueue_job WHERE gather_id = tree.gather_id OFFSET 0) AS child,
            LATERAL (
                SELECT gather_id FROM plaxqueue_step WHERE job_id = child.id AND part = 'step' AND size > 0
                OFFSET 0
            ) AS step
    ) SELECT gather_id FROM tree"""

# If a ChildFailed killed the workflow at its last step, mark that step unfinished and delete its outcomes.
REOPEN = f"""
    WITH reopened AS (
        UPDATE plaxqueue_step AS step SET finished_at = NULL, failed = 0
        WHERE {_GATHERS} AND failed > 0
            AND (SELECT error_type FROM plaxqueue_job WHERE id = job_id) = '{CHILD_FAILED}'
            AND step.finished_at >= (
                SELECT max(greatest(started_at, finished_at)) FROM plaxqueue_step
                WHERE job_id = step.job_id AND part = 'step'
            )
        RETURNING job_id, name, gather_id
    ),
    pages AS (
        DELETE FROM plaxqueue_step WHERE job_id = ANY(ARRAY(SELECT job_id FROM reopened)) AND part = 'results'
            AND ((job_id, name) IN (SELECT job_id, name FROM reopened)) IS TRUE
    )
    SELECT gather_id FROM reopened
    UNION ALL SELECT gather_id FROM plaxqueue_step WHERE {_GATHERS} AND finished_at IS NULL"""

QUEUES = """
    SELECT primitive_id, queue, array_agg(DISTINCT gather_id) FROM unnest(%(gathers)s::uuid[]) AS wanted,
    LATERAL (
        SELECT DISTINCT primitive_id, queue, gather_id FROM plaxqueue_job
        WHERE gather_id = wanted AND status = (SELECT %(status)s::text)
    ) AS children GROUP BY 1, 2 ORDER BY 1, 2"""


def gathers(using: str, ids: Sequence[int]) -> list[UUID]:
    """The `gather_id` of each step of these jobs that has children."""
    sql = f"SELECT gather_id FROM plaxqueue_step WHERE {_GATHERS}"
    return [gather for (gather,) in execute(using, sql, {"ids": array(ids)})] if ids else []


def below(using: str, gathers: Sequence[UUID]) -> list[UUID]:
    """These steps, and those of all their descendants."""
    return [gather for (gather,) in execute(using, BELOW, {"gathers": array(gathers)})]


def reopen(using: str, ids: Sequence[int]) -> list[UUID]:
    """For dead workflows that are replayed: the `gather_id` of each step at which they will wait again.

    That includes the step whose ChildFailed killed one, unless another step has followed it.
    """
    return [gather for (gather,) in execute(using, REOPEN, {"ids": array(ids)})]


def queues(using: str, gathers: Sequence[UUID], status: str) -> list[tuple[Address, list[UUID]]]:
    """Each queue in which these steps have children with this status, and which of the steps do."""
    rows = execute(using, QUEUES, {"gathers": array(gathers), "status": status}) if gathers else []
    return [(Address(using, primitive, queue), found) for primitive, queue, found in rows]
