"""take() and process(): jobs that finish in the same transaction as their work."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.db import OperationalError, connections
from django.db.transaction import atomic

from django_plaxqueue.client.job import finish_as_taken, settle_all
from django_plaxqueue.client.receiving import (
    Jobs,
    Receiving,
    require_no_transaction,
    wait_seconds,
)
from django_plaxqueue.client.settling import describe
from django_plaxqueue.client.twins import awaited, shared
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import is_conflict, transaction
from django_plaxqueue.store.jobs.claim_request import Request
from django_plaxqueue.store.jobs.leases import UNSEEN_LEASE
from django_plaxqueue.store.jobs.settle import KEEP_RUN_AT
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import scalars
from django_plaxqueue.values.durations import Duration

T = TypeVar("T")
Exceptions = type[BaseException] | tuple[type[BaseException], ...]


class Taking(Receiving):
    def take(self, max: int = 1, wait: Duration | None = 0) -> Jobs:
        """Return up to `max` due jobs, marked done already, as part of the caller's transaction."""
        return self._wait(partial(self._take, scalars.whole(max, "max", 1)), wait_seconds(wait))

    async def atake(self, max: int = 1, wait: Duration | None = 0) -> Jobs:
        attempt = partial(self._take, scalars.whole(max, "max", 1))
        return await self._await(lambda: shared(attempt), wait_seconds(wait))

    def process(
        self,
        fn: Callable[[Jobs], T],
        max: int = 1,
        wait: Duration | None = 0,
        retries: int = 3,
        retry_on: Exceptions = OSError,
    ) -> T | None:
        """Take a batch, call fn(jobs) and finish the batch, in one transaction. Return what fn returned."""
        return next(iter(self._wait(self._processor(fn, max, retries, retry_on), wait_seconds(wait))), None)

    async def aprocess(
        self,
        fn: Callable[[Jobs], Any],
        max: int = 1,
        wait: Duration | None = 0,
        retries: int = 3,
        retry_on: Exceptions = OSError,
    ) -> Any:
        """As process(). `fn` may be sync or async."""
        attempt = self._processor(fn, max, retries, retry_on)
        return next(iter(await self._await(lambda: shared(attempt), wait_seconds(wait), in_line=False)), None)

    def _take(self, count: int) -> Jobs:
        def attempt(address: Address) -> Jobs:
            if self.codec is None and count <= scalars.MAX_BATCH:
                return self._claim(address, Request(count, None))
            with transaction(address.using):
                # A body must decode before its job may be marked done.
                jobs = self._claim(address, Request(count, None if self.codec is None else UNSEEN_LEASE))
                finish_as_taken(jobs)
            return jobs

        return self.locator.call(self.name, attempt)

    def _processor(
        self, fn: Callable[[Jobs], Any], count: int, retries: int, retry_on: Exceptions
    ) -> Callable[[], list[Any]]:
        """Check the arguments of process(). The function returned gives [fn's result], or [] for no jobs."""
        if not callable(fn):
            raise InvalidArgument("process() takes a function of a list of jobs.")
        request = Request(scalars.whole(count, "max", 1), UNSEEN_LEASE)
        tries = scalars.whole(retries, "retries", 0) + 1
        retried = scalars.exception_classes(retry_on, "retry_on")

        def attempt() -> list[Any]:
            address, failure = self._address(), None
            require_no_transaction(address.using, "process()")
            for _ in range(tries):
                results, error = self._process_once(address, request, fn)
                if results:
                    return results
                failure = error or failure
                if not isinstance(error, retried):
                    break
            if failure:
                raise failure
            return results

        return attempt

    def _process_once(
        self, address: Address, request: Request, fn: Callable[[Jobs], Any]
    ) -> tuple[list[Any], Exception | None]:
        while True:
            jobs = None
            try:
                with atomic(address.using):
                    jobs = self._claim(address, request)
                    return _call_and_settle(address.using, jobs, fn) if jobs else (jobs, None)
            except OperationalError as error:
                # Above read committed a claim can conflict with another. Nothing has run yet.
                if jobs is not None or not is_conflict(error):
                    raise


def _call_and_settle(using: str, jobs: Jobs, fn: Callable[[Jobs], Any]) -> tuple[list[Any], Exception | None]:
    try:
        # The claim is outside this savepoint, so the jobs stay locked until their failure commits.
        with atomic(using):
            result = fn(list(jobs))
            if inspect.isawaitable(result):
                result = awaited(result)
            connections[using].check_constraints()
    except Exception as error:
        settle_all(jobs, "retry", delay=KEEP_RUN_AT, **describe(error))
        return [], error
    settle_all(jobs, "ack")
    return [result], None
