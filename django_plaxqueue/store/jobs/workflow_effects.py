"""What a change to any job means for workflows. The transition builder adds these to its statement."""

from django_plaxqueue.store.statements import NOW

#: What the effects read of each changed job.
COLUMNS = ("gather_id", "position", "completed_at")

# Has claims check whether the parents of the ended jobs can go on.
_NOTE_PARENTS = """
    INSERT INTO plaxqueue_wait_check (primitive_id, queue, job_id, ended)
    SELECT parent.primitive_id, parent.queue, parent.id, ended FROM (
        SELECT gather_id, count(*) AS ended FROM changed WHERE gather_id IS NOT NULL AND {} GROUP BY 1
    ) AS children, LATERAL (
        SELECT primitive_id, queue, id FROM plaxqueue_job
        WHERE id = (SELECT job_id FROM plaxqueue_step WHERE gather_id = children.gather_id) LIMIT 1
    ) AS parent"""

_REMOVE_STEPS = "DELETE FROM plaxqueue_step WHERE job_id = ANY(ARRAY(SELECT id FROM changed))"

# The parent reports a removed child's id among its failures.
_RECORD_REMOVED = f"""
    INSERT INTO plaxqueue_step (job_id, part, name, page, result, finished_at)
    SELECT step.job_id, 'removed', step.name, position, to_json(id), {NOW} FROM changed, LATERAL (
        SELECT job_id, name FROM plaxqueue_step
        WHERE gather_id = changed.gather_id AND (finished_at IS NULL OR failed > 0) LIMIT 1
    ) AS step WHERE gather_id IS NOT NULL AND step.job_id NOT IN (SELECT id FROM changed)
    ON CONFLICT DO NOTHING"""


def effects(*, ends: bool, removes: bool, audited: bool) -> list[str]:
    """The statements for a change that `ends` or `removes` jobs.

    A change that is not `audited` removes a whole primitive's jobs, so it leaves no parent to tell.
    """
    found = []
    if ends:
        # A DELETE returns each row as it was before, so those that it ends are still unfinished there.
        found.append(_NOTE_PARENTS.format(f"completed_at IS {'NULL' if removes else 'NOT NULL'}"))
    if removes:
        found += [_REMOVE_STEPS, _RECORD_REMOVED] if audited else [_REMOVE_STEPS]
    return found
