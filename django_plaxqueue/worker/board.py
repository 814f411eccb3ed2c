"""The jobs that a child holds, in memory that it shares with its supervisor.

The supervisor reads it to renew leases and enforce timeouts without the child's help, so a
handler that holds the GIL loses nothing. After a crash it tells which jobs had started.
"""

import math
from collections.abc import Iterator
from typing import Any

# A slot's state is one of these or, for a running job, the time at which to kill it.
WAITING = 0.0
#: It succeeded and has no result, so the supervisor can ack it if the child dies first.
SUCCEEDED = -1.0
#: It has an outcome that only the child knows.
ENDED = -2.0

# The child's phases.
STARTING, SERVING, RETIRING, FINISHED = range(4)

_COLUMNS = 5


def size(slots: int) -> int:
    return 8 * (1 + _COLUMNS * slots)


class Board:
    """Times are time.monotonic(), which processes on one host share."""

    def __init__(self, buffer: Any) -> None:
        memory = memoryview(buffer).cast("B")
        self.slots = (len(memory) // 8 - 1) // _COLUMNS
        ids, *others = (memory[8 + 8 * n * self.slots :][: 8 * self.slots] for n in range(_COLUMNS))
        self._phase, self.ids = memory[:8].cast("q"), ids.cast("q")
        # claimed_at is infinity once a handler settles its own job. Only the supervisor writes
        # `revoked`, as a copy of claimed_at, so that it cannot hit the slot's next job.
        self.claimed_at, self.lease, self.state, self.revoked = (column.cast("d") for column in others)
        self.free = list(range(self.slots))

    @property
    def phase(self) -> int:
        return self._phase[0]

    @phase.setter
    def phase(self, value: int) -> None:
        self._phase[0] = value

    @property
    def held(self) -> int:
        """In the child: how many jobs it holds, settled ones apart."""
        return self.slots - len(self.free)

    def add(self, id: int, claimed_at: float, lease: float) -> int:
        slot = self.free.pop()
        self.claimed_at[slot], self.lease[slot], self.state[slot] = claimed_at, lease, WAITING
        self.ids[slot] = id
        return slot

    def remove(self, slot: int) -> None:
        self.ids[slot] = 0
        self.free.append(slot)

    def let_go(self, slot: int) -> None:
        self.claimed_at[slot] = math.inf

    def is_revoked(self, slot: int) -> bool:
        return self.revoked[slot] == self.claimed_at[slot]

    def jobs(self) -> Iterator[tuple[int, int]]:
        """The slot and id of each job."""
        return ((slot, id) for slot, id in enumerate(self.ids) if id)

    def running(self) -> list[tuple[int, int]]:
        return [(slot, id) for slot, id in self.jobs() if self.state[slot] > WAITING]
