"""Jobs that are ready but may not run yet. They are parked: kept out of the claim index.

Each waits for a stated reason. A statement that could end such a wait appends a note (a KeyCheck row),
and admission uses the notes up and unparks the jobs whose wait is over. A sender and a settler each
leave their own note, so neither has to see the other's uncommitted work.
"""

from enum import StrEnum

from django_plaxqueue.store.statements import NOW, PRIMITIVE, QUEUE


class Reason(StrEnum):
    """The values of `parked_for`."""

    #: Its turn on its concurrency key. It is stored as NULL, so that `parked` alone means this.
    KEY = "key"


def parked_for(reason: Reason) -> str:
    """The condition for the jobs that wait for this reason."""
    return f"parked AND coalesce(parked_for, '{Reason.KEY}') = '{reason}'"


def on_entry(key: str) -> dict[str, str]:
    """The columns that park a job which is sent, or starts over. `key` is SQL for its concurrency key."""
    return {"parked": f"{key} IS NOT NULL", "parked_for": "NULL"}


#: For a job that stops waiting because it has ended.
UNPARK = "parked = false, parked_for = NULL"

#: What notes() reads of each row.
NOTE_COLUMNS = ("concurrency_key", "priority")


def notes(rows: str, due: str = NOW, *, many_queues: bool = False) -> str:
    """An INSERT of one note for each concurrency key among the rows, and each time at which it is due."""
    queue = "primitive_id, queue" if many_queues else f"{PRIMITIVE}, {QUEUE}"
    return f"""
        INSERT INTO plaxqueue_key_check (primitive_id, queue, concurrency_key, priority, due_at)
        SELECT {queue}, concurrency_key, max(priority), greatest({due}, {NOW})
        FROM {rows} WHERE concurrency_key IS NOT NULL GROUP BY {"1, 2, " if many_queues else ""}3, 5"""
