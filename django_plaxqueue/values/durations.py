"""Durations. Inside the package a duration is a float of seconds."""

import re
from datetime import timedelta
from typing import TypeAlias

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values.scalars import show

Duration: TypeAlias = timedelta | str | int | float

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


def seconds(value: object, what: str) -> float:
    """A timedelta, text with units, or a number of milliseconds."""
    if isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, str):
        length = _parse(value, what)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        length = min(max(value, -1), LONGEST * 2000) / 1000
    else:
        raise InvalidArgument(f"{what} must be a timedelta or text {_EXAMPLES}, not {show(value)}.")
    if not 0 <= length <= LONGEST:
        raise InvalidArgument(f"{what} must be from zero to 100 years, not {show(value)}.")
    return length


def with_unit(value: object, what: str) -> float:
    """For places where seconds mistaken for milliseconds would do harm."""
    if isinstance(value, int | float):
        raise InvalidArgument(f"{what} needs a unit, {_EXAMPLES}: a bare {show(value)} is ambiguous.")
    return seconds(value, what)


def positive(value: object, what: str) -> float:
    return _not_zero(with_unit(value, what), what)


def lease(value: object, what: str = "lease") -> float:
    length = seconds(value, what)
    if isinstance(value, int | float) and length < 1:
        raise InvalidArgument(
            f"{what}={value} would be milliseconds: write '{value}s', or '{value}ms' if you mean that."
        )
    return _not_zero(length, what)


def _not_zero(length: float, what: str) -> float:
    if length < 0.001:
        raise InvalidArgument(f"{what} must be at least 1ms.")
    return length


def _parse(text: str, what: str) -> float:
    parts = _PART.findall(text) if len(text) <= 100 and not _PART.sub("", text) else []
    if any(unit == "M" for _, unit in parts):
        raise InvalidArgument(f"{what}: 'M' in {text!r} could be minutes or months. Write 'm' or 'd'.")
    if not parts or any(unit.lower() not in _UNITS for _, unit in parts):
        raise InvalidArgument(f"{what} must be a duration with a unit, {_EXAMPLES}, not {show(text)}.")
    return sum(float(number) * _UNITS[unit.lower()] for number, unit in parts)
