from contextlib import suppress
from queue import Empty, SimpleQueue


class Wakeup:
    """Wakes one waiting thread. Unlike an Event it is safe in a signal handler, and cheap to set again."""

    def __init__(self) -> None:
        self._pending: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        if self._pending.empty():
            self._pending.put(None)

    def wait(self, seconds: float) -> None:
        with suppress(Empty):
            self._pending.get(timeout=max(seconds, 0))
