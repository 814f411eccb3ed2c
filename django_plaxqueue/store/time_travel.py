"""For a site's tests: ageing everything that is stored, which is as good as moving the clock on."""

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs.parking import NOTED
from django_plaxqueue.store.jobs.turns import EARLIEST
from django_plaxqueue.store.schedules import CLOCK

_SPAN = "%(seconds)s::float8 * interval '1 second'"
_TIMES = {
    "job": (
        "run_at",
        "lease_until",
        "created_at",
        "updated_at",
        "started_at",
        "completed_at",
        "expires_at",
        "debounce_until",
    ),
    "death": ("died_at",),
    "archived_job": ("created_at", "archived_at"),
    "key_check": ("due_at",),
    "wait_check": ("due_at",),
    "step": ("due_at", "started_at", "finished_at"),
    "tenant_state": ("held_until",),
    "revoked_lease": ("lease_until",),
}
#: The run_at of a waiting workflow is a marker, and not a time.
_EXCEPTIONS = {"run_at": f"CASE WHEN waiting_for IS NULL THEN run_at - {_SPAN} ELSE run_at END"}


def _earlier(*columns: str) -> str:
    return ", ".join(f"{column} = {_EXCEPTIONS.get(column, f'{column} - {_SPAN}')}" for column in columns)


_DELIVERIES = """deliveries = to_jsonb(ARRAY(
    SELECT jsonb_build_array((entry ->> 0)::float8 - %(seconds)s::float8, entry -> 1)
    FROM jsonb_array_elements(deliveries) AS entry))"""

# A schedule's slots are fixed to the calendar and cannot be aged, so its own clock moves forward instead.
ADVANCE = f"""
    WITH {", ".join(f"{name} AS (UPDATE plaxqueue_{name} SET {_earlier(*_TIMES[name])})" for name in _TIMES)},
    queues AS (UPDATE plaxqueue_queue_state SET {_earlier("held_until")}, {_DELIVERIES}),
    rates AS (UPDATE plaxqueue_tenant_rate SET {_earlier("expires_at")}, {_DELIVERIES}),
    turns AS (
        UPDATE plaxqueue_turn SET due_at = greatest(due_at - {_SPAN}, {EARLIEST}) WHERE due_at > {NOTED}
    )
    UPDATE plaxqueue_schedule SET reached_at = {CLOCK} + {_SPAN}, {_earlier("retry_at")}"""


def advance(using: str, seconds: float) -> None:
    execute(using, ADVANCE, {"seconds": seconds})
