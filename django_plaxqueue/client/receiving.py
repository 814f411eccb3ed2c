"""Receiving with a lease, and what the other ways to get jobs share with it."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from django_plaxqueue import conf
from django_plaxqueue.client.base import QueueBase
from django_plaxqueue.client.job import ID, TOKEN, ReceivedJob
from django_plaxqueue.client.twins import shared
from django_plaxqueue.client.waiting import Stop, Timer, await_for, wait_for
from django_plaxqueue.store.claim import Request, claim
from django_plaxqueue.store.database import in_transaction
from django_plaxqueue.store.settle import Action, Outcome, settle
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


def settle_all(jobs: Sequence[ReceivedJob], action: Action, **fields: Any) -> None:
    if leased := [Outcome(job._row[ID], job._row[TOKEN], **fields) for job in jobs if job._row[TOKEN]]:
        settle(jobs[0]._address, action, leased)


def wait_seconds(wait: Duration | None) -> float:
    return math.inf if wait is None else durations.seconds(wait, "wait")


class Receiving(QueueBase):
    def receive(self, max: int = 1, lease: Duration = "30s", wait: Duration | None = 0) -> Jobs:
        """Lease up to `max` due jobs. With wait=None it waits for ever."""
        return self._wait(partial(self._receive, self._request(max, lease)), wait_seconds(wait))

    async def areceive(self, max: int = 1, lease: Duration = "30s", wait: Duration | None = 0) -> Jobs:
        return await self._await(partial(self._areceive, self._request(max, lease)), wait_seconds(wait))

    def _request(self, count: int, lease: Duration) -> Request:
        return Request(scalars.whole(count, "max", 1, conf.settings().max_receive), durations.lease(lease))

    def _wait(self, attempt: Callable[[], list[T]], seconds: float, stop: Stop | None = None) -> list[T]:
        return wait_for(self._address(), attempt, Timer(seconds, stop)) if seconds else attempt()

    async def _await(
        self, attempt: Callable[[], Awaitable[list[T]]], seconds: float, stop: Stop | None = None
    ) -> list[T]:
        if not seconds:
            return await attempt()
        return await await_for(await shared(self._address), attempt, Timer(seconds, stop))

    def _claim(self, address: Address, request: Request) -> Jobs:
        """Claim any number of jobs. One whose body will not decode is failed, and left out."""
        jobs: Jobs = []
        wanted = request.count
        while True:
            size = min(wanted - len(jobs), scalars.MAX_BATCH)
            rows = claim(address, Request(size, request.lease, free=request.free)).rows
            batch = [ReceivedJob(address, row, self.codec) for row in rows]
            good = batch if self.codec is None else [job for job in batch if _decodes(job)]
            jobs += good
            if len(jobs) == wanted or len(good) == len(rows) < size:
                return jobs

    def _receive(self, request: Request) -> Jobs:
        def attempt(address: Address) -> Jobs:
            require_no_transaction(address.using, "Receiving")
            return self._claim(address, request)

        return self.locator.call(self.name, attempt)

    async def _areceive(self, request: Request) -> Jobs:
        attempt = asyncio.ensure_future(shared(partial(self._receive, request)))
        try:
            return await asyncio.shield(attempt)
        except asyncio.CancelledError:
            # The claim goes on in its thread, and nobody is left to want what it finds.
            await asyncio.wait([attempt])
            if not attempt.cancelled() and not attempt.exception():
                await shared(partial(settle_all, attempt.result(), "release"))
            raise


def _decodes(job: ReceivedJob) -> bool:
    try:
        job.body  # noqa: B018
    except Exception as error:
        job.retry(error=error)
        return False
    return True
