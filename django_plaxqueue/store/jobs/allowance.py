"""The arithmetic of limits, which is the same for a queue and for a tenant."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from django_plaxqueue.values.limits import parse_rate
from django_plaxqueue.values.scalars import MAX_INT

#: Deliveries within one such part of a rate's window are remembered as one.
WINDOW_PARTS = 100
#: Jobs are prefetched only while less than this share of a rate is used. They count for longer than
#: others, which would otherwise keep a busy queue or tenant well below its rate.
PREFETCH_SHARE = 0.2

_parse_rate = lru_cache(parse_rate)


class Allowance:
    """How many jobs some limits let through now.

    The rate is a sliding window: no span of its length sees more deliveries than its count.
    """

    __slots__ = ("count", "deliveries", "flight_left", "flight_prefetch", "rate_prefetch", "wait", "window")

    def __init__(
        self, limits: Mapping[str, Any], now: float, in_flight: int, deliveries: list[list[Any]] | None
    ) -> None:
        #: By both limits, and by `max_in_flight` alone.
        self.count = self.flight_left = MAX_INT
        #: The most jobs that each limit allows a claim to have, if any of them is to wait in a prefetch.
        self.flight_prefetch = self.rate_prefetch = MAX_INT
        #: Seconds until the rate lets another job through, where it is what stops them.
        self.wait: float | None = None
        #: As [epoch seconds, count], oldest first.
        self.deliveries, self.window = deliveries or [], 0.0
        if most := limits["max_in_flight"]:
            self.count = self.flight_left = most - in_flight
            # Half of the limit is left for workers that could start a job at once.
            self.flight_prefetch = (most + 1) // 2 - in_flight
        if limits["rate"]:
            most, self.window = _parse_rate(limits["rate"])
            self.deliveries = [entry for entry in self.deliveries if entry[0] > now - self.window]
            used = sum(count for _, count in self.deliveries)
            self.count = min(self.count, most - used)
            self.rate_prefetch = int(most * PREFETCH_SHARE * min(self.window, 1)) - used
            if used >= most:
                self.wait = self.deliveries[0][0] + self.window - now

    def spend(self, count: int, at: float, prefetched: int, start_within: float | None) -> None:
        """Count a claim's jobs against the rate, as of a time in epoch seconds.

        Those that it prefetched count from the latest time at which they can start, so that starts keep
        to the rate too.
        """
        self._add(count - prefetched, at)
        self._add(prefetched, at + (start_within or 0))

    def _add(self, count: int, at: float) -> None:
        if not (count and self.window):
            return
        part = self.window / WINDOW_PARTS
        for entry in self.deliveries:
            if entry[0] // part == at // part:
                entry[:] = max(entry[0], at), entry[1] + count
                return
        self.deliveries = sorted([*self.deliveries, [at, count]])
