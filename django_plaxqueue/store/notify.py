"""Telling waiters that a queue has work. It is only a hint: they poll as well."""

import time

from django_plaxqueue import conf
from django_plaxqueue.store.commits import after_commit
from django_plaxqueue.store.database import execute
from django_plaxqueue.store.statements import Address

CHANNEL = "plaxqueue"
#: NOTIFY serialises commits, so a process sends one in this many seconds for each queue.
#: Waiters look again this long after the last one, which finds the sends that it covered.
QUIET = 0.02

# What has come due: plain jobs or tasks at the default priority, or something that takes a look to know.
JOBS, TASKS, OTHER = "jobs", "tasks", "other"

_last: dict[tuple[Address, str], float] = {}


def take_turn(address: Address, kind: str) -> str | None:
    """The payload to send now, or None where a recent one covers it."""
    now = time.monotonic()
    if now - _last.get((address, kind), -QUIET) < QUIET or not conf.settings().notify:
        return None
    if len(_last) > 10_000:
        _last.clear()
    _last[address, kind] = now
    return f"{address.primitive} {address.queue} {kind}"


def wake(address: Address, kind: str = OTHER) -> None:
    """Notify once the caller's transaction has committed."""
    if conf.settings().notify:
        after_commit(address.using, lambda: _send(address, kind))


def _send(address: Address, kind: str) -> None:
    if payload := take_turn(address, kind):
        sql = f"SELECT pg_notify('{CHANNEL}', %(payload)s)"
        execute(address.using, sql, {"payload": payload}, replan=False)
