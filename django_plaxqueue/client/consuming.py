"""consume(): an endless loop of receives."""

import time
from collections import deque
from collections.abc import AsyncGenerator, Generator
from functools import partial

from django_plaxqueue.client.job import TOKEN, ReceivedJob
from django_plaxqueue.client.receiving import (
    Jobs,
    Receiving,
    settle_all,
    wait_seconds,
)
from django_plaxqueue.client.twins import shared
from django_plaxqueue.client.waiting import Stop
from django_plaxqueue.store import leases
from django_plaxqueue.store.claim import Request
from django_plaxqueue.store.settle import Outcome
from django_plaxqueue.values.durations import Duration


class Consuming(Receiving):
    def consume(
        self,
        max: int = 1,
        lease: Duration = "30s",
        wait: Duration | None = "20s",
        *,
        stop: Stop | None = None,
    ) -> Generator[ReceivedJob, None, None]:
        """Yield jobs as they arrive, until the loop is left or `stop` is set."""
        return self._consume(_Backlog(self._request(max, lease), wait_seconds(wait), stop))

    def aconsume(
        self,
        max: int = 1,
        lease: Duration = "30s",
        wait: Duration | None = "20s",
        *,
        stop: Stop | None = None,
    ) -> AsyncGenerator[ReceivedJob, None]:
        return self._aconsume(_Backlog(self._request(max, lease), wait_seconds(wait), stop))

    def _consume(self, backlog: "_Backlog") -> Generator[ReceivedJob, None, None]:
        try:
            while not backlog.stopped:
                if not backlog.jobs:
                    backlog.fill(
                        self._wait(partial(self._receive, backlog.request), backlog.wait, backlog.stop)
                    )
                elif job := backlog.pop():
                    yield job
        finally:
            backlog.give_back()

    async def _aconsume(self, backlog: "_Backlog") -> AsyncGenerator[ReceivedJob, None]:
        try:
            while not backlog.stopped:
                if not backlog.jobs:
                    attempt = partial(self._areceive, backlog.request)
                    backlog.fill(await self._await(attempt, backlog.wait, backlog.stop))
                elif job := backlog.pop() if backlog.fresh else await shared(backlog.pop):
                    yield job
        finally:
            if backlog.jobs:
                await shared(backlog.give_back)


class _Backlog:
    """The jobs that a consume() has received and not yet yielded."""

    def __init__(self, request: Request, wait: float, stop: Stop | None) -> None:
        request.free = 1
        # With no wait at all the loop would spin.
        self.request, self.wait, self.stop = request, wait or 1.0, stop
        self.jobs: deque[ReceivedJob] = deque()
        self.fresh, self.filled_at = False, 0.0

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set()

    def fill(self, jobs: Jobs) -> None:
        self.jobs.extend(jobs)
        self.fresh, self.filled_at = True, time.monotonic()

    def pop(self) -> ReceivedJob | None:
        """The next job, if its lease still holds. One that has waited long gets a whole lease again."""
        job = self.jobs[0]
        address, held = job._address, (job.id, job._row[TOKEN])
        if self.fresh:
            live = True
        elif time.monotonic() - self.filled_at > (self.request.lease or 0) / 10:
            live = leases.heartbeat(address, *held, None)
        else:
            live = leases.standing(address, [Outcome(*held)])[held] == "live"
        self.fresh = False
        self.jobs.popleft()
        if not live:
            settle_all([job], "release")
        return job if live else None

    def give_back(self) -> None:
        settle_all(list(self.jobs), "release")
