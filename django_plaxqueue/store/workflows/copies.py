"""The steps and waits of workflows in a snapshot, a restore and a fork."""

from collections.abc import Mapping
from typing import Any

from django_plaxqueue.store.db.database import models
from django_plaxqueue.store.jobs import waking
from django_plaxqueue.store.statements import PRIMITIVE

IN_SNAPSHOT = "plaxqueue_snapshot_step WHERE snapshot_id = %(snapshot)s"

#: The `gather_id` in a fork. It is derived, so that a step and its children agree with no look-up.
FORKED_GATHER = f"encode(substr(sha256(uuid_send(gather_id) || uuid_send({PRIMITIVE})), 1, 16), 'hex')::uuid"


def insert_select(target: str, model: Any, changed: Mapping[str, str]) -> str:
    """An INSERT up to its FROM. It copies each field of `model`, and has other SQL for the `changed` ones."""
    values = {field.name: field.name for field in model._meta.fields} | dict(changed)
    return f"INSERT INTO {target} ({', '.join(values)}) SELECT {', '.join(values.values())}"


def _copy(target: str, **changed: str) -> str:
    return insert_select(target, models.step.StepFields, changed)


def to_snapshot(ids: str) -> str:
    """Put it in the statement that copies the jobs. `ids` is a query for their ids."""
    copy = _copy("plaxqueue_snapshot_step", snapshot_id="%(snapshot)s")
    return f"{copy} FROM plaxqueue_step WHERE job_id IN ({ids})"


def from_snapshot() -> str:
    return f"{_copy('plaxqueue_step')} FROM {IN_SNAPSHOT} ON CONFLICT DO NOTHING"


def to_fork(copies: str) -> str:
    """Put it in the statement that copies the jobs. `copies` has each one's `id` and `copied_from`."""
    copy = _copy("plaxqueue_step", job_id="id", gather_id=FORKED_GATHER)
    jobs = f"(SELECT id, copied_from FROM {copies}) AS copy"
    return f"{copy} FROM plaxqueue_step JOIN {jobs} ON job_id = copied_from"


def renew_notes(owns_job: str) -> str:
    """Replace a primitive's wait checks: each waiting job gets one now, and one at its deadline."""
    return f"""
        WITH old AS (DELETE FROM plaxqueue_wait_check WHERE primitive_id = {PRIMITIVE})
        INSERT INTO plaxqueue_wait_check (primitive_id, queue, job_id, due_at)
        SELECT primitive_id, queue, id, due FROM (
            SELECT primitive_id, queue, id, waiting_for FROM plaxqueue_job
            WHERE ({owns_job}) AND waiting_for IS NOT NULL
        ) AS job, {waking.step_of("job")} AS step, {waking.NOTE_TIMES}"""
