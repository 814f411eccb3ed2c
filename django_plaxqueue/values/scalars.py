"""Names, keys, numbers and free text."""

import re
import reprlib
from collections.abc import Collection
from datetime import UTC, datetime
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from django_plaxqueue.errors import InvalidArgument

DEFAULT_NAME = "default"
#: The default primitive's id is fixed and needs no row, so a rollback or a flush cannot remove it.
DEFAULT_PRIMITIVE = UUID("00000000-0000-4000-8000-000000000000")

STATUSES = ("ready", "leased", "done", "dead")
#: What a listing can ask for. A waiting job is a ready workflow that waits.
LISTED_STATUSES = (*STATUSES, "waiting")
FINISHED_STATUSES = ("done", "dead")
PRIORITIES = range(-100, 101)
MAX_BATCH = 1000
MAX_INT = 2**31 - 1
MAX_ID = 2**63 - 1
MAX_KEY = 200
MAX_ERROR = 8000

_NAME = re.compile(r"[A-Za-z0-9_-]{1,80}")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60  # Enough for a UUID or a timedelta.


def show(value: object) -> str:
    """A short, escaped form of a value, for an error message."""
    try:
        return _SHORT.repr(value)
    except ValueError:  # Python will not write out an integer of thousands of digits.
        return "a huge number"


def name(value: object, what: str) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise InvalidArgument(
            f"A {what} name is 1 to 80 ASCII letters, digits, '-' and '_', not {show(value)}."
        )
    return _plain(value)


def key(value: object, what: str) -> str:
    if isinstance(value, UUID):
        value = str(value)
    elif isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 1000:
        value = str(int(value))
    if not isinstance(value, str) or not 0 < len(value) <= MAX_KEY or _UNSTORABLE.search(value):
        raise InvalidArgument(
            f"{what} must be an int, a UUID, or text of 1 to {MAX_KEY} characters "
            f"without NUL or lone surrogates, not {show(value)}."
        )
    return _plain(value)


def _plain(text: str) -> str:
    """A plain str. A member of a str enum would otherwise be formatted as its name."""
    return str.__str__(text)


def whole(value: object, what: str, low: int, high: int = MAX_INT) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise InvalidArgument(f"{what} must be a whole number from {low} to {high}, not {show(value)}.")
    return int(value)


def row_id(value: object, what: str = "job_id") -> int:
    """An id, also as the text that a URL holds."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,19}", value):
        value = int(value)
    return whole(value, what, 0, MAX_ID)


def uuid(value: object, what: str) -> UUID:
    try:
        return UUID(str(value))
    except ValueError:
        raise InvalidArgument(f"{what} must be a UUID, not {show(value)}.") from None


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgument(f"{what} must be True or False, not {show(value)}.")
    return value


def choice(value: object, what: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{what} must be one of {', '.join(choices)}, not {show(value)}.")
    return value


def exception_classes(value: object, what: str) -> tuple[type[BaseException], ...]:
    classes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise InvalidArgument(f"{what} must be an exception class or a tuple of them, not {show(value)}.")
    return classes


def dotted_names(value: object, what: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) and each for each in value):
        raise InvalidArgument(f"{what} must be a list of dotted paths, not {show(value)}.")
    return tuple(value)


def instant(value: object, what: str) -> datetime:
    """The time in UTC. A naive one is accepted only with USE_TZ off, and taken as local time."""
    # The years at either end overflow once they are moved to another time zone.
    if not isinstance(value, datetime) or not 1 < value.year < 9999:
        raise InvalidArgument(f"{what} must be a datetime in the years 2 to 9998, not {show(value)}.")
    if settings.USE_TZ and timezone.is_naive(value):
        raise InvalidArgument(f"{what} has no time zone: pass an aware datetime.")
    return aware(value)


def aware(value: datetime) -> datetime:
    """A time from the site's ORM, in UTC."""
    if timezone.is_naive(value):
        value = timezone.make_aware(value, timezone.get_default_timezone())
    return value.astimezone(UTC)


def site_time(value: datetime) -> datetime:
    """An aware time as the site's ORM would give it."""
    return value if settings.USE_TZ else timezone.make_naive(value, timezone.get_default_timezone())


def storable(text: str, limit: int = MAX_ERROR) -> str:
    """Text that PostgreSQL accepts. Both ends are kept: a traceback's last line matters most."""
    if len(text) > limit:
        half = (limit - 5) // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return _UNSTORABLE.sub("\ufffd", text)
