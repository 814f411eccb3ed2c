"""Jobs that are ready but may not run yet. They are parked: kept out of the claim index.

Each waits for a stated reason. A statement that could end such a wait appends a note, and the next claim
uses the notes up. A sender and a settler each leave their own note, so neither has to see the other's
uncommitted work, and no send locks a row.
"""

from enum import StrEnum

from django_plaxqueue.store.statements import NOW, PRIMITIVE, QUEUE


class Reason(StrEnum):
    """The values of `parked_for`. A job that waits for anything but its concurrency key holds that key."""

    #: Its turn on its concurrency key. It is stored as NULL, so that `parked` alone means this.
    KEY = "key"
    #: Its tenant's turn. A tenant's job is never in the claim index: see turns.py.
    TENANT = "tenant"


def parked_for(reason: Reason) -> str:
    """The condition for the jobs that wait for this reason."""
    return "parked AND parked_for IS NULL" if reason == Reason.KEY else f"parked_for = '{reason}'"


#: The condition for the one job of a concurrency key that holds it.
HOLDS_KEY = "(NOT parked OR parked_for IS NOT NULL) AND completed_at IS NULL"


def on_entry(key: str, tenant: str = "NULL") -> dict[str, str]:
    """The columns that park a job which is sent, or starts over, from SQL for its key and its tenant."""
    return {
        "parked": f"({key} IS NOT NULL OR {tenant} IS NOT NULL)",
        "parked_for": f"CASE WHEN {key} IS NULL AND {tenant} IS NOT NULL THEN '{Reason.TENANT}' END",
    }


def on_return(tenant: str = "job.tenant") -> dict[str, str]:
    """The same for a job that needs no concurrency key or has it already, as after a lease or a wait."""
    return on_entry("NULL", tenant)


#: For a job that stops waiting because it has ended.
UNPARK = "parked = false, parked_for = NULL"

#: What notes() reads of each row, and what tenant_notes() does.
NOTE_COLUMNS = ("concurrency_key", "priority")
TENANT_NOTE_COLUMNS = ("tenant", "is_task", "priority", "parked_for")
#: The `due_at` of a turn that is only a note so far.
NOTED = "'epoch'::timestamptz"


def _queue(many_queues: bool) -> str:
    return "primitive_id, queue" if many_queues else f"{PRIMITIVE}, {QUEUE}"


def notes(rows: str, due: str = NOW, *, many_queues: bool = False, tenant: str = "NULL") -> str:
    """An INSERT of one note for each concurrency key among the rows, and each time at which it is due."""
    return f"""
        INSERT INTO plaxqueue_key_check (primitive_id, queue, concurrency_key, priority, due_at, tenant)
        SELECT {_queue(many_queues)}, concurrency_key, max(priority), greatest({due}, {NOW}), min({tenant})
        FROM {rows} WHERE concurrency_key IS NOT NULL GROUP BY {"1, 2, " if many_queues else ""}3, 5"""


def tenant_notes(rows: str, *, many_queues: bool = False) -> str:
    """An INSERT of one note for each tenant's line that any of the rows has joined."""
    return f"""
        INSERT INTO plaxqueue_turn (primitive_id, queue, tenant, is_task, priority, due_at)
        SELECT DISTINCT {_queue(many_queues)}, tenant, is_task, priority, {NOTED}
        FROM {rows} WHERE {parked_for(Reason.TENANT)}"""
