"""Telling waiters that a queue has work. It is only a hint: they poll as well."""

import time
from collections.abc import Sequence, Set
from dataclasses import dataclass

from django_plaxqueue import conf
from django_plaxqueue.store.db.database import after_commit, execute
from django_plaxqueue.store.statements import Address

CHANNEL = "plaxqueue"
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', payload) FROM unnest(%(payloads)s::text[]) AS payload"
#: NOTIFY serialises commits, so a process sends one in this many seconds for each queue.
#: Waiters look again this long after the last one, which finds the sends that it covered.
QUIET = 0.02
#: A process that sends steadily notifies only this often. Its payloads end in "+", and waiters then poll.
STREAM = 0.2
#: It counts as sending steadily above this many requests to notify a second. A send makes one or two.
STREAM_RATE = 200

# What has come due: plain jobs or tasks at the default priority, or anything else, for which workers poll.
JOBS, TASKS, OTHER = "jobs", "tasks", "other"


@dataclass(slots=True)
class Cover:
    """The time after a notification in which no other is sent, and how many were asked for meanwhile."""

    start: float = 0.0
    end: float = 0.0
    asked: int = 0


_covers: dict[tuple[Address, str], Cover] = {}


def kind_of(fields: Set[str]) -> str:
    """What to announce for new jobs that set these fields."""
    if not fields.isdisjoint(("delay", "run_at", "priority", "concurrency_key", "debounce_key")):
        return OTHER
    return TASKS if "task" in fields else JOBS


def covered(address: Address, kind: str) -> bool:
    """Whether a recent notification will make waiters find what has committed by now."""
    if (last := _covers.get((address, kind))) and time.monotonic() < last.end:
        last.asked += 1
        return True
    return False


def next_payload(address: Address, kind: str) -> str | None:
    """The payload to send now, or None where none is needed."""
    if covered(address, kind) or not conf.settings().notify:
        return None
    now, last = time.monotonic(), _covers.get((address, kind)) or Cover()
    if len(_covers) > 10_000:
        _covers.clear()
    stream = last.asked > STREAM_RATE * (now - last.start)
    _covers[address, kind] = Cover(now, now + (STREAM if stream else QUIET))
    return f"{address.primitive} {address.queue} {kind}{'+' * stream}"


def wake(address: Address, kind: str = OTHER) -> None:
    """Notify once the caller's transaction has committed."""
    wake_all([address], kind)


def wake_all(addresses: Sequence[Address], kind: str) -> None:
    """As wake(), in one statement for several queues of one database."""

    def send() -> None:
        if payloads := [payload for each in addresses if (payload := next_payload(each, kind))]:
            execute(addresses[0].using, _NOTIFY, {"payloads": payloads}, replan=False)

    if addresses and conf.settings().notify:
        after_commit(addresses[0].using, send)
