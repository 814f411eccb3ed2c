"""Receiving with a lease, and what the other ways to get jobs share with it."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from django_plaxqueue import conf
from django_plaxqueue.client.base import QueueBase
from django_plaxqueue.client.job import ReceivedJob, decode_or_fail, settle_all
from django_plaxqueue.client.twins import clean_up, shared
from django_plaxqueue.client.waiting import NotYet, Stop, Timer, await_for, wait_for
from django_plaxqueue.store.db.database import in_transaction
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration

T = TypeVar("T")
Jobs = list[ReceivedJob]


def require_no_transaction(using: str, what: str) -> None:
    if in_transaction(using):
        raise RuntimeError(
            f"{what} commits its own work, so it cannot run inside a transaction. Call it outside "
            "atomic(), mark the view with @transaction.non_atomic_requests, or use take()."
        )


def wait_seconds(wait: Duration | None) -> float:
    return math.inf if wait is None else durations.seconds(wait, "wait")


class Receiving(QueueBase):
    def receive(self, max: int = 1, lease: Duration = "30s", wait: Duration | None = 0) -> Jobs:
        """Lease up to `max` due jobs. With wait=None it waits for ever."""
        return self._wait(partial(self._receive, self._request(max, lease)), wait_seconds(wait))

    async def areceive(self, max: int = 1, lease: Duration = "30s", wait: Duration | None = 0) -> Jobs:
        return await self._await(partial(self._areceive, self._request(max, lease)), wait_seconds(wait))

    def _request(self, count: int, lease: Duration) -> Request:
        most = conf.settings().max_receive
        return Request(
            scalars.whole(count, "max (see setting MAX_RECEIVE)", 1, most),
            durations.seconds(lease, "lease", positive=True),
        )

    def _wait(self, attempt: Callable[[], list[T]], seconds: float, stop: Stop | None = None) -> list[T]:
        return wait_for(self._address(), attempt, Timer(seconds, stop)) if seconds else attempt() or []

    async def _await(
        self,
        attempt: Callable[[], Awaitable[list[T]]],
        seconds: float,
        stop: Stop | None = None,
        *,
        in_line: bool = True,
    ) -> list[T]:
        if not seconds:
            return await attempt() or []
        return await await_for(await shared(self._address), attempt, Timer(seconds, stop), in_line=in_line)

    def _claim(self, address: Address, request: Request) -> Jobs:
        """Claim any number of jobs. One whose body will not decode is failed, and left out."""
        rollups.count_claim(address.using)
        jobs: Jobs = []
        failed: set[int] = set()
        while True:
            size = min(request.count - len(jobs), scalars.MAX_BATCH)
            found = claim(address, Request(size, request.lease, free=request.free))
            batch = [ReceivedJob(address, row, self.codec) for row in found.rows]
            bad = set() if self.codec is None else {job.id for job in batch if not decode_or_fail(job)}
            jobs += [job for job in batch if job.id not in bad]
            # A job comes back here only if its lease ends while it is decoded. Stop, or it would for ever.
            if len(jobs) == request.count or bad & failed or (not bad and len(batch) < size):
                held_back = found.limited or found.blocker == Blocker.LIMITED
                return NotYet(found.wait) if held_back and not jobs else jobs
            failed |= bad

    def _receive(self, request: Request) -> Jobs:
        def attempt(address: Address) -> Jobs:
            require_no_transaction(address.using, "Receiving")
            return self._claim(address, request)

        return self.locator.call(self.name, attempt)

    async def _areceive(self, request: Request) -> Jobs:
        # Cancelling this task does not stop the claim in its thread, so what that finds must be given back.
        claiming, abandoned = threading.Lock(), threading.Event()
        jobs: Jobs = []

        def attempt() -> Jobs:
            nonlocal jobs
            with claiming:
                if not abandoned.is_set():
                    jobs = self._receive(request)
                return jobs

        def give_back() -> None:
            with claiming:
                settle_all(jobs, "release")

        try:
            return await shared(attempt)
        except asyncio.CancelledError:
            abandoned.set()
            await clean_up(give_back)
            raise
