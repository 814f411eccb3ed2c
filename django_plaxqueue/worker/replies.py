"""What an isolated process tells its child.

multiprocessing would take two system calls to read each message. Here one reads all that have arrived.
"""

import os
import pickle
import select
import struct
from typing import NamedTuple, TypeAlias

from django_plaxqueue.worker.attempt import Ending

_LENGTH = struct.Struct("Q")


class Stack(NamedTuple):
    """Sent at a timeout, in case the job never gets to report where it was."""

    text: str


class Ended(NamedTuple):
    """Sent after each run, before the next one starts."""

    endings: list[Ending]
    timed_out: bool
    #: The process is short of memory or descriptors, and should not be used again.
    must_retire: bool


#: None says that the process starts no more of the runs that it was given.
Reply: TypeAlias = Stack | Ended | None


def send(descriptor: int, reply: Reply) -> None:
    data = pickle.dumps(reply)
    unsent = memoryview(_LENGTH.pack(len(data)) + data)
    while unsent:
        unsent = unsent[os.write(descriptor, unsent) :]


class Reader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._unread, self._poller = descriptor, bytearray(), select.poll()
        self._poller.register(descriptor, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Whether anything has arrived."""
        return bool(self._poller.poll(seconds * 1000))

    def read(self) -> list[Reply]:
        """The replies that have arrived whole."""
        if not (data := os.read(self._descriptor, 65536)):
            raise EOFError
        unread, replies = self._unread, []
        unread += data
        while len(unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
            if len(unread) < end:
                break
            replies.append(pickle.loads(unread[_LENGTH.size : end]))
            del unread[:end]
        return replies
