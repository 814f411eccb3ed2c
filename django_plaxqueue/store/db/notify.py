"""Telling waiters that a queue has work. It is only a hint: they poll as well."""

import time
from collections.abc import Set
from dataclasses import dataclass

from django_plaxqueue import conf
from django_plaxqueue.store.db.commits import after_commit
from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import Address

CHANNEL = "plaxqueue"
#: NOTIFY serialises commits, so a process sends one in this many seconds for each queue.
#: Waiters look again this long after the last one, which finds the sends that it covered.
QUIET = 0.02
#: A process that keeps sending covers this long with each, and says so with a "+" at its end.
STREAM = 0.2
#: It counts as doing so above this many turns a second. A send asks for one or two.
STREAM_RATE = 200

# What has come due: plain jobs or tasks at the default priority, or something that takes a look to know.
JOBS, TASKS, OTHER = "jobs", "tasks", "other"


@dataclass(slots=True)
class Cover:
    """The span that the last notification covers, and how many more were asked for in it."""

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


def take_turn(address: Address, kind: str) -> str | None:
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
    if conf.settings().notify:
        after_commit(address.using, lambda: _send(address, kind))


def _send(address: Address, kind: str) -> None:
    if payload := take_turn(address, kind):
        sql = f"SELECT pg_notify('{CHANNEL}', %(payload)s)"
        execute(address.using, sql, {"payload": payload}, replan=False)
