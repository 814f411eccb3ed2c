"""A queue's limits: how many jobs at once, and how many in a span of time."""

import re
from collections.abc import Mapping
from typing import Any

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import durations, scalars

NAMES = ("max_in_flight", "rate")


def parse_rate(value: object) -> tuple[int, float]:
    """'100/1m' or '100/m' as a count and a window in seconds."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*(\S.{0,80})", value) if isinstance(value, str) else None
    if not match:
        raise InvalidArgument(f"rate is a count and a duration, such as '100/1m', not {scalars.show(value)}.")
    count, window = match.groups()
    return (
        scalars.whole(int(count), "A rate's count", 1),
        durations.seconds(f"1{window}" if window[0].isalpha() else window, "A rate's window", positive=True),
    )


def parse(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check limits as they are stored. None switches one off."""
    if options.get("max_in_flight") is not None:
        scalars.whole(options["max_in_flight"], "max_in_flight", 1)
    if options.get("rate") is not None:
        parse_rate(options["rate"])
    return dict(options)
