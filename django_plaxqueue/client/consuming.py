"""consume(): an endless loop of receives."""

import time
from collections import deque
from collections.abc import AsyncGenerator, Generator

from django_plaxqueue.client.job import ReceivedJob, lease_is_live, settle_all
from django_plaxqueue.client.receiving import Jobs, Receiving, wait_seconds
from django_plaxqueue.client.twins import clean_up, shared
from django_plaxqueue.client.waiting import POLL, Stop
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs.claim_request import Request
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
        return self._consume(_Received(self._request(max, lease), wait_seconds(wait), stop))

    def aconsume(
        self,
        max: int = 1,
        lease: Duration = "30s",
        wait: Duration | None = "20s",
        *,
        stop: Stop | None = None,
    ) -> AsyncGenerator[ReceivedJob, None]:
        return self._aconsume(_Received(self._request(max, lease), wait_seconds(wait), stop))

    def _consume(self, received: "_Received") -> Generator[ReceivedJob, None, None]:
        def attempt() -> Jobs:
            received.asked_at = time.monotonic()
            return self._receive(received.request)

        try:
            while not received.stopped:
                if not received.jobs:
                    received.fill(self._wait(attempt, received.wait, received.stop))
                elif job := received.pop(received.fresh or received.check_lease()):
                    yield job
        finally:
            received.give_back()

    async def _aconsume(self, received: "_Received") -> AsyncGenerator[ReceivedJob, None]:
        async def attempt() -> Jobs:
            received.asked_at = time.monotonic()
            return await self._areceive(received.request)

        try:
            while not received.stopped:
                if not received.jobs:
                    received.fill(await self._await(attempt, received.wait, received.stop))
                elif job := received.pop(received.fresh or await shared(received.check_lease)):
                    yield job
        finally:
            if received.jobs:
                await clean_up(received.give_back)


class _Received:
    """The jobs that a consume() has received and not yet yielded."""

    def __init__(self, request: Request, wait: float, stop: Stop | None) -> None:
        if stop is not None and not isinstance(stop, Stop):
            raise InvalidArgument("stop must be a threading.Event or an asyncio.Event.")
        request.free = 1  # Only one job at a time is worked on, which matters on a limited queue.
        # With no wait at all the loop would spin.
        self.request, self.wait, self.stop = request, wait or POLL, stop
        self.jobs: deque[ReceivedJob] = deque()
        #: Whether the first job has only just been claimed, so that its lease needs no check.
        self.fresh = False
        #: When the receive began. The jobs' leases are no older than that.
        self.asked_at = 0.0

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set()

    def fill(self, jobs: Jobs) -> None:
        self.jobs.extend(jobs)
        self.fresh = not self._aged()

    def check_lease(self) -> bool:
        """Whether the first job's lease still holds. One that has waited long gets a whole lease again."""
        job = self.jobs[0]
        live = lease_is_live(job, renew=self._aged())
        if not live:
            settle_all([job], "release")
        return live

    def pop(self, live: bool) -> ReceivedJob | None:
        job, self.fresh = self.jobs.popleft(), False
        return job if live else None

    def give_back(self) -> None:
        settle_all(list(self.jobs), "release")

    def _aged(self) -> bool:
        """Whether a tenth of the lease has passed."""
        return time.monotonic() - self.asked_at > (self.request.lease or 0) / 10
