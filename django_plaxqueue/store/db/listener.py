"""One LISTEN connection for each process and database, shared by everything that waits."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from django_plaxqueue import conf
from django_plaxqueue.store.db.connections import dedicated
from django_plaxqueue.store.db.notify import CHANNEL
from django_plaxqueue.store.statements import Address

logger = logging.getLogger("django_plaxqueue")

#: The connection outlives its last waiter by this long: enough for a loop of receives to keep
#: it, and within the five seconds that DROP DATABASE waits at the end of a test run.
LINGER = 2.0
#: A half-open link looks just like a quiet one, so the connection is replaced this often.
LIFETIME = 60.0


@dataclass(eq=False, slots=True)
class Watch:
    #: Called on the listener's thread with the payload, or with "" when anything may have happened.
    wake: Callable[[str], object]
    #: Waiters in line are woken one at a time, so that a thousand of them make one claim.
    in_line: bool = False
    leads: bool = True


class Listener(threading.Thread):
    def __init__(self, using: str) -> None:
        super().__init__(name="plaxqueue-listener", daemon=True)
        self.using, self.needed_at = using, time.monotonic()
        self.params = dedicated(using).get_connection_params()

    def run(self) -> None:
        while self.needed():
            try:
                self.listen()
            except psycopg.Error as error:
                logger.debug("Not listening, so waiters rely on polling: %s", error)
                time.sleep(1)

    def listen(self) -> None:
        with psycopg.connect(**self.params, autocommit=True) as connection:
            connection.execute(f"LISTEN {CHANNEL}")
            self.deliver("")
            end = time.monotonic() + LIFETIME
            while self.needed() and time.monotonic() < end:
                for notification in connection.notifies(timeout=0.5):
                    self.deliver(notification.payload)

    def deliver(self, payload: str) -> None:
        with _lock:
            topics = _watches.get(self.using, {})
            named = payload.rpartition(" ")[0]
            # The queue "*" stands for every queue of its primitive.
            wide = not named or named.endswith("*")
            prefix = named.removesuffix("*")
            for topic in [t for t in topics if not t or t.startswith(prefix)] if wide else (named, ""):
                for watch in topics.get(topic, ()):
                    if watch.leads:
                        watch.wake(payload)

    def needed(self) -> bool:
        with _lock:
            if _listeners.get(self.using) is not self:
                return False
            if _watches.get(self.using):
                self.needed_at = time.monotonic()
            elif time.monotonic() > self.needed_at + LINGER:
                del _listeners[self.using]
                return False
            return True


_lock = threading.RLock()
_listeners: dict[str, Listener] = {}
_watches: dict[str, dict[str, list[Watch]]] = {}


@contextmanager
def watching(what: Address | str, watch: Watch) -> Iterator[None]:
    """Watch one queue or, given an alias, every queue of a database."""
    using, topic = (what, "") if isinstance(what, str) else (what.using, f"{what.primitive} {what.queue}")
    with _lock:
        if conf.settings().notify and using not in _listeners:
            _listeners[using] = Listener(using)
            _listeners[using].start()
        topics = _watches.setdefault(using, {})
        watches = topics.setdefault(topic, [])
        watch.leads = not (watch.in_line and any(other.in_line for other in watches))
        watches.append(watch)
    try:
        yield
    finally:
        with _lock:
            watches.remove(watch)
            if using in _listeners:
                _listeners[using].needed_at = time.monotonic()
            if not watches:
                del topics[topic]
            elif watch.in_line and watch.leads and (heir := next((w for w in watches if w.in_line), None)):
                heir.leads = True
                heir.wake("")


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _listeners.clear()
    _watches.clear()


os.register_at_fork(after_in_child=_forget_parent)
