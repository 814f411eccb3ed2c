"""The attempts of one child process, in memory that its supervisor and its isolated processes can see too.

The supervisor needs no answer from the child to use it. So a handler that holds the GIL keeps its lease,
and after a crash it is still known how far each attempt had got. Times are time.monotonic(), which the
processes of one host share.
"""

import math
import mmap
import os
import struct
import tempfile
from collections.abc import Iterator
from enum import IntEnum
from itertools import compress, count
from typing import Any, NamedTuple, Self

TOKEN_BYTES = 32
#: The position of `stopping` in the header, for the loop that reads it before every job.
STOPPING = 2


class State(IntEnum):
    #: Claimed, and not started.
    WAITING = 0
    ON_THREAD = 1
    ON_LOOP = 2
    ISOLATED = 3
    #: It returned no result, so anyone can ack it if its process dies first.
    SUCCEEDED = 4
    #: It has an outcome that only its own process knows.
    ENDED = 5
    #: Its ack has committed with its own transaction.
    COMMITTED = 6


RUNNING = (State.ON_THREAD, State.ON_LOOP, State.ISOLATED)


class Phase(IntEnum):
    STARTING = 0
    SERVING = 1
    #: It claims no more, and exits after its last attempt. Another child takes over.
    RETIRING = 2
    #: With --burst: it found nothing due.
    FINISHED = 3


class Entry(NamedTuple):
    """One attempt, as another process saw it."""

    slot: int
    serial: int
    id: int
    token: str
    claimed_at: float
    lease: float
    state: State
    deadline: float


class _Field:
    """A number about the child as a whole."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, shared: "SharedAttempts", owner: object) -> float:
        return shared.header[self.position]  # type: ignore[no-any-return]

    def __set__(self, shared: "SharedAttempts", value: float) -> None:
        shared.header[self.position] = value


_HEADER_BYTES = 64
#: The struct format of each column, in the order in which __init__ names them.
_COLUMNS = "qqdddqdqB"
_SLOT_BYTES = struct.calcsize(_COLUMNS) + TOKEN_BYTES


class SharedAttempts:
    """A table with a slot for each attempt. Each cell has one writer at a time, so there is no lock."""

    phase = _Field(0)
    #: Set by the supervisor, to have the child retire.
    must_retire = _Field(1)
    #: Set once the worker is shutting down.
    stopping = _Field(STOPPING)
    #: When the child's threads, and its event loop, last showed that they get to run.
    threads_seen_at = _Field(3)
    loop_seen_at = _Field(4)
    #: When the receiver or log handler that is running in the child began, or else 0.
    reporting_since = _Field(5)
    #: How many of the child's attempts ended dead, or in a way that their handler chose.
    possible_deaths = _Field(6)

    def __init__(self, buffer: Any, descriptor: int = -1) -> None:
        self.descriptor = descriptor
        memory = memoryview(buffer)
        slots, start, columns = (len(memory) - _HEADER_BYTES) // _SLOT_BYTES, _HEADER_BYTES, []
        self.header: Any = memory[:start].cast("d")
        for code in _COLUMNS:
            columns.append(memory[start : (start := start + slots * struct.calcsize(code))].cast(code))  # type: ignore[call-overload]
        # A serial number tells an attempt from later ones in its slot. A free slot has 0.
        self.serials, self.ids, self.claimed_at, self.leases, self.deadlines, *columns = columns
        # Whoever renews the leases writes these two: the serial of a lost attempt, and when it must be over.
        self.revoked, self.stop_by, *columns = columns
        # The serial of an attempt that its handler has settled.
        self.settled, self.states = columns
        self.tokens = memory[start:]
        self.free = list(range(slots))
        self._next_serial = count(1).__next__
        self._token, self._padded = "", b""

    @classmethod
    def private(cls, slots: int) -> Self:
        return cls(bytearray(_HEADER_BYTES + slots * _SLOT_BYTES))

    @classmethod
    def create(cls, slots: int) -> Self:
        """A table that other processes can open, if they are given its `descriptor`."""
        # Where it can be, not in the temporary folder, whose disk may be full.
        in_memory = hasattr(os, "memfd_create")
        with open(os.memfd_create("plaxqueue"), "wb") if in_memory else tempfile.TemporaryFile() as file:
            file.write(bytes(_HEADER_BYTES + slots * _SLOT_BYTES))
            file.flush()
            return cls.open(os.dup(file.fileno()))

    @classmethod
    def open(cls, descriptor: int) -> Self:
        return cls(mmap.mmap(descriptor, 0), descriptor)

    @property
    def count(self) -> int:
        """How many slots are taken. Only the process that adds attempts knows."""
        return len(self.serials) - len(self.free)

    def add(self, id: int, token: str, claimed_at: float, lease: float) -> int:
        if token != self._token:  # The jobs of one claim share it.
            self._token, self._padded = token, token.encode().ljust(TOKEN_BYTES)
        slot = self.free.pop()
        self.tokens[(start := slot * TOKEN_BYTES) : start + TOKEN_BYTES] = self._padded
        self.ids[slot] = id
        self.claimed_at[slot] = claimed_at
        self.leases[slot] = lease
        self.deadlines[slot] = math.inf
        self.states[slot] = 0
        # Last, so that a reader who sees the serial sees the rest.
        self.serials[slot] = self._next_serial()
        return slot

    def remove(self, slots: list[int]) -> None:
        serials = self.serials
        for slot in slots:
            serials[slot] = 0
        self.free += slots

    def revoke(self, entry: Entry, stop_by: float) -> None:
        """Tell an attempt that its job was cancelled, or that its lease was lost."""
        if entry.serial not in (self.revoked[entry.slot], self.settled[entry.slot]):
            self.stop_by[entry.slot] = stop_by
            self.revoked[entry.slot] = entry.serial

    def is_overdue(self, slot: int, serial: int, now: float) -> bool:
        """Whether an attempt is still running, though its time to stop after a timeout or a cancel is up."""
        late = now > self.deadlines[slot] or (self.revoked[slot] == serial and now > self.stop_by[slot])
        return late and self.states[slot] in RUNNING and self.serials[slot] == serial

    def shortest_lease(self) -> float:
        return min(compress(self.leases, self.serials), default=math.inf)

    def entries(self, claimed_before: float = math.inf) -> Iterator[Entry]:
        if min(compress(self.claimed_at, self.serials), default=math.inf) >= claimed_before:
            return  # As is usual, and far quicker to find out.
        for slot in compress(count(), self.serials):
            serial = self.serials[slot]
            if serial and self.claimed_at[slot] < claimed_before:
                token = bytes(self.tokens[slot * TOKEN_BYTES : (slot + 1) * TOKEN_BYTES]).decode().rstrip()
                times = self.claimed_at[slot], self.leases[slot]
                state, deadline = State(self.states[slot]), self.deadlines[slot]
                entry = Entry(slot, serial, self.ids[slot], token, *times, state, deadline)
                # Otherwise the slot changed hands while it was being read.
                if self.serials[slot] == serial:
                    yield entry
