"""Durations. Inside the package a duration is a float of seconds."""

import re
from datetime import timedelta
from typing import Literal, TypeAlias

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values.scalars import show

Duration: TypeAlias = timedelta | str | Literal[0]

LONGEST = 100 * 365 * 86_400
_UNITS = {
    spelling: size
    for size, spellings in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_PART = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([A-Za-z]+)\s*")
_EXAMPLES = "such as '250ms', '30s', '5m', '1h30m' or '7d'"


def seconds(value: object, what: str, *, positive: bool = False) -> float:
    """The length of a timedelta, of text with units, or of 0. `what` names the argument in errors."""
    if isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, str):
        length = _parse(value, what)
    elif not isinstance(value, int | float) or isinstance(value, bool):
        raise InvalidArgument(f"{what} must be a timedelta or text {_EXAMPLES}, not {show(value)}.")
    elif 0 < value <= LONGEST * 1000:
        raise InvalidArgument(
            f"{what} needs a unit: write '{value}s' for seconds, or '{value}ms' for milliseconds."
        )
    else:
        length = value
    if not 0 <= length <= LONGEST:
        raise InvalidArgument(f"{what} must be from zero to 100 years, not {show(value)}.")
    if positive and length < 0.001:
        raise InvalidArgument(f"{what} must be at least 1ms.")
    return float(length)


def _parse(text: str, what: str) -> float:
    parts = _PART.findall(text) if len(text) <= 100 and not _PART.sub("", text) else []
    if any(unit == "M" for _, unit in parts):
        raise InvalidArgument(f"{what}: 'M' in {text!r} could be minutes or months. Write 'm' or 'd'.")
    if not parts or any(unit.lower() not in _UNITS for _, unit in parts):
        raise InvalidArgument(f"{what} must be a duration with a unit, {_EXAMPLES}, not {show(text)}.")
    return sum(float(number) * _UNITS[unit.lower()] for number, unit in parts)
