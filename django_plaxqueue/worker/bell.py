from contextlib import suppress
from queue import Empty, SimpleQueue


class Bell:
    """Wakes one thread. Unlike an Event it is safe in a signal handler, and cheap to ring again."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        with suppress(Empty):
            self._rings.get(timeout=max(seconds, 0))
