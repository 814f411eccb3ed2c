"""A long-poll that lasts only as long as its token does."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from django_plaxqueue import Queue, acting_as
from django_plaxqueue.client import tokens
from django_plaxqueue.client.job import settle_all
from django_plaxqueue.client.receiving import Jobs
from django_plaxqueue.client.twins import shared
from django_plaxqueue.errors import Unauthorized
from django_plaxqueue.remote.http.api import Call
from django_plaxqueue.values.durations import Duration

#: How often a token is looked up while requests wait with it, however many they are.
RECHECK = 1.0


@dataclass(slots=True)
class TokenCheck:
    """When the requests that wait with one token next look it up, and whether one found it refused."""

    due: float = 0.0
    ended: bool = False


_checks: defaultdict[tuple[str | None, int], TokenCheck] = defaultdict(TokenCheck)


async def long_poll(call: Call, queue: Queue, count: int, lease: Duration, wait: Duration) -> Jobs:
    """Wait for jobs. If the token ends or the caller leaves first, they go back uncharged."""
    check = _checks[call.access.using, call.token.id]
    with acting_as(call.actor):
        poll = asyncio.ensure_future(queue.areceive(count, lease, wait))
        try:
            while not (await asyncio.wait([poll], timeout=RECHECK))[0]:
                if check.ended or time.monotonic() > check.due:
                    await _check_token(call, check)
            # After the claim, so that no job leaves once a revocation has committed.
            if poll.result():
                await _check_token(call, check)
            return poll.result()
        except BaseException:
            poll.cancel()
            await asyncio.wait([poll])
            if not poll.cancelled() and not poll.exception():
                await shared(partial(settle_all, poll.result(), "release"))
            raise


async def _check_token(call: Call, check: TokenCheck) -> None:
    check.due = time.monotonic() + RECHECK
    try:
        await shared(partial(tokens.authenticate, call.secret, using=call.access.using))
    except Unauthorized:
        check.ended = True
        raise
