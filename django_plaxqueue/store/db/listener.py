"""One LISTEN connection for each process and database, shared by everything that waits."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.store.db import session
from django_plaxqueue.store.db.connections import LINGER, dedicated, reconnect
from django_plaxqueue.store.db.notify import CHANNEL
from django_plaxqueue.store.statements import Address

logger = logging.getLogger("django_plaxqueue")

#: A half-open connection looks just like a quiet one, so it is replaced this often.
LIFETIME = 60.0
#: Seconds between attempts to connect.
RETRY = 1.0
#: A failure is a warning once it has lasted this long, and again after each LIFETIME.
WARN_AFTER = 10.0


@dataclass(eq=False, slots=True)
class Watch:
    #: Called on the listener's thread with the payload, or with "" when anything may have happened.
    wake: Callable[[str], object]
    #: Of a queue's watches that set this, only the first is woken, so a thousand waiters make one claim.
    in_line: bool = False
    #: False while another such watch is ahead of it.
    leads: bool = True


class Listener:
    """The watches on one database, and a thread that wakes them for as long as there are any."""

    def __init__(self, using: str) -> None:
        self.using, self.lock = using, threading.RLock()
        #: By "<primitive> <queue>", or by "" for those on every queue.
        self.watches: dict[str, list[Watch]] = {}
        self.running, self.needed_at = False, 0.0
        self.next_try, self.warn_at, self.behind_pooler = 0.0, math.inf, False

    def add(self, queue_key: str, watch: Watch) -> None:
        with self.lock:
            if conf.settings().notify and not self.running:
                threading.Thread(target=self._run, name="plaxqueue-listener", daemon=True).start()
                self.running = True
            watches = self.watches.setdefault(queue_key, [])
            watch.leads = not (watch.in_line and any(other.in_line for other in watches))
            watches.append(watch)

    def remove(self, queue_key: str, watch: Watch) -> None:
        with self.lock:
            self.needed_at, watches = time.monotonic(), self.watches[queue_key]
            watches.remove(watch)
            if not watches:
                del self.watches[queue_key]
            elif watch.in_line and watch.leads and (first := next((w for w in watches if w.in_line), None)):
                first.leads = True
                first.wake("")

    def _run(self) -> None:
        while True:
            with self.lock:
                if not self._needed():
                    self.running, self.warn_at = False, math.inf
                    return
            if self.behind_pooler and time.monotonic() < self.next_try:
                time.sleep(RETRY)
                continue
            try:
                connection = dedicated(self.using)
                try:
                    self._listen(connection)
                finally:
                    connection.close()
            except Exception as error:  # The site's backend may raise anything as it fetches a password.
                self._failed(error)

    def _listen(self, connection: Any) -> None:
        reconnect(connection)
        self.next_try, self.warn_at = time.monotonic() + LIFETIME, math.inf
        known, self.behind_pooler = self.behind_pooler, not session.of(connection.connection).direct
        if self.behind_pooler:
            # LISTEN would stay on a pooled session, and fill other clients with our notifications.
            if not known:
                _log(logging.INFO, "Database %r is behind a pooler, so waiters poll.", self.using)
            return
        session.run_unwatched(connection, f"LISTEN {CHANNEL}")
        self._deliver("")
        while self._needed() and time.monotonic() < self.next_try:
            for notification in connection.connection.notifies(timeout=0.5):
                self._deliver(notification.payload)

    def _failed(self, error: Exception) -> None:
        now, level = time.monotonic(), logging.DEBUG
        if now >= self.warn_at:
            self.warn_at, level = now + LIFETIME, logging.WARNING
        elif self.warn_at == math.inf:
            self.warn_at = now + WARN_AFTER
        _log(level, "Cannot listen on database %r, so waiters rely on polling: %s", self.using, error)
        time.sleep(RETRY)

    def _deliver(self, payload: str) -> None:
        named = payload.rpartition(" ")[0]
        # An empty payload is for every queue, and the queue "*" for every queue of its primitive.
        prefix = named.removesuffix("*")
        with self.lock:
            keys = [named, ""]  # The watches under "" want every notification.
            if not named or named.endswith("*"):
                keys = [key for key in self.watches if not key or key.startswith(prefix)]
            for queue_key in keys:
                for watch in self.watches.get(queue_key, ()):
                    if watch.leads:
                        watch.wake(payload)

    def _needed(self) -> bool:
        return bool(self.watches) or time.monotonic() < self.needed_at + LINGER


def _log(level: int, *message: object) -> None:
    with suppress(Exception):  # A site's broken log handler must not end the thread.
        logger.log(level, *message)


#: By process id too: a forked child inherits the objects, but not their threads.
_listeners: dict[tuple[int, str], Listener] = {}


def listener_for(using: str) -> Listener:
    key = os.getpid(), using
    return _listeners.get(key) or _listeners.setdefault(key, Listener(using))


@contextmanager
def watching(what: Address | str, watch: Watch) -> Iterator[None]:
    """Watch one queue or, given an alias, every queue of a database."""
    using, queue_key = (what, "") if isinstance(what, str) else (what.using, f"{what.primitive} {what.queue}")
    listener = listener_for(using)
    listener.add(queue_key, watch)
    try:
        yield
    finally:
        listener.remove(queue_key, watch)
