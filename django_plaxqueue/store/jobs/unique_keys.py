"""The keys that only one job can hold, as the unique indexes of the job table define them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class UniqueKey(NamedTuple):
    name: str
    #: Jobs of one queue share a key only if they also agree in these columns.
    within: tuple[str, ...]
    #: The condition that a job holds its key.
    holds: str

    @property
    def columns(self) -> tuple[str, ...]:
        return self.name, *self.within

    def sql(self, table: str = "") -> str:
        """What identifies the key of a table's row, as a list of expressions that are never NULL."""
        prefix = f"{table}." if table else ""
        return ", ".join([prefix + self.name, *(f"coalesce({prefix}{name}, '')" for name in self.within)])

    def of(self, row: Mapping[str, Any]) -> tuple[str, ...]:
        """The same for a job that is being sent."""
        return tuple(row.get(name) or "" for name in self.columns)


# An idempotency key is not tied to a task's name, so that it still holds after the task is renamed.
IDEMPOTENCY = UniqueKey("idempotency_key", ("tenant",), "true")
DEDUPE = UniqueKey("dedupe_key", ("tenant", "task"), "status IN ('ready', 'leased')")
DEBOUNCE = UniqueKey(
    "debounce_key",
    ("tenant", "task"),
    "debounce_until IS NOT NULL AND status = 'ready' AND started_at IS NULL",
)
#: A send with one of these is refused while another job holds it.
REFUSING = (IDEMPOTENCY, DEDUPE)
ALL = (*REFUSING, DEBOUNCE)
_NAMES = frozenset(key.name for key in ALL)


def any_among(fields: Iterable[str]) -> bool:
    return not _NAMES.isdisjoint(fields)
