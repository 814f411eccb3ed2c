"""Trying again until there are jobs: at each notification, and by polling in case one is missed."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar, runtime_checkable

from django_plaxqueue.signals import wait_started
from django_plaxqueue.store.db.database import models
from django_plaxqueue.store.db.listener import Watch, watching
from django_plaxqueue.store.db.notify import QUIET, STREAM
from django_plaxqueue.store.statements import Address

T = TypeVar("T")

POLL = 1.0
#: How often a wait looks at its stop event.
STOP_CHECK = 0.05
#: No notification says that a limited queue has room again, so it is polled more often.
LIMITED_POLL = 0.1


@runtime_checkable
class Stop(Protocol):
    """A threading.Event or an asyncio.Event."""

    def is_set(self) -> bool: ...


class NotYet(list[T]):
    """An attempt's empty result, where a limit held jobs back."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = LIMITED_POLL if seconds is None else seconds


class Timer:
    """When a wait makes its next try, and when it is over."""

    def __init__(self, seconds: float, stop: Stop | None) -> None:
        self.stop, self.deadline = stop, time.monotonic() + seconds
        self.next_try = 0.0
        # Senders skip notifying for a short time after each notification (see store/db/notify.py), so a
        # wait looks again when that time ends. It starts as if notified, since it may have just missed one.
        self.notified, self.covered_until = True, 0.0

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set()

    def begin_pause(self, found: object) -> bool:
        """After a try that found nothing: set the time of the next, and return whether there is one."""
        now = time.monotonic()
        if self.notified:
            longest, self.covered_until = QUIET, now + STREAM
        else:
            longest = self.covered_until - now if self.next_try < self.covered_until else POLL
        self.next_try = now + (min(found.seconds, longest) if isinstance(found, NotYet) else longest)
        return now < self.deadline and not self.stopped

    def left(self, polls: bool = True) -> float:
        """How long to block now. Zero when the pause is over."""
        if self.stopped:
            return 0
        left = min(self.next_try if polls else math.inf, self.deadline) - time.monotonic()
        return max(0, min(left, STOP_CHECK if self.stop else POLL))


def wait_for(address: Address, attempt: Callable[[], list[T]], timer: Timer) -> list[T]:
    """The first list that `attempt` returns which is not empty, or [] when the time is up."""
    event = threading.Event()
    with watching(address, Watch(lambda payload: event.set())):
        while not (found := attempt()) and timer.begin_pause(found):
            wait_started.send(models.Job, queue=address.queue)
            while (left := timer.left()) and not event.wait(left):
                pass
            timer.notified = event.is_set()
            event.clear()
            if timer.stopped:
                break
        return found or []


async def await_for(
    address: Address, attempt: Callable[[], Awaitable[list[T]]], timer: Timer, *, in_line: bool = True
) -> list[T]:
    """As wait_for(). Of the waits `in_line` only one tries at a time, so their attempts must be quick."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def wake(payload: str) -> None:
        with suppress(RuntimeError):  # The loop was closed with this wait still in it.
            loop.call_soon_threadsafe(event.set)

    watch = Watch(wake, in_line=in_line)
    with watching(address, watch):
        while not (found := await attempt()) and timer.begin_pause(found):
            if wait_started.has_listeners(models.Job):
                await wait_started.asend(models.Job, queue=address.queue)
            while (left := timer.left(polls=watch.leads)) and not event.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await event.wait()
            timer.notified = event.is_set()
            event.clear()
            if timer.stopped:
                break
        return found or []
