"""A schedule's slots: the times at which it is due. All are aware and in UTC, which has no clock changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from django.conf import settings

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import durations
from django_plaxqueue.values.scalars import show

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
#: The shortest interval, in seconds.
SHORTEST = 0.1
#: A slot that is not sent within this time counts as missed, and its schedule as overdue.
LATE = timedelta(minutes=1)
#: For each value of `missed`, how many of the latest due slots get a job. With "none", it must not be LATE.
MISSED = {"one": 1, "all": 1000, "none": 1}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Timing:
    """A cron expression in a time zone, or else an interval in seconds."""

    cron: str | None = None
    timezone: str | None = None
    every: float | None = None

    def __str__(self) -> str:
        return f"{self.cron} ({self.timezone})" if self.every is None else f"every {self.interval}"

    @property
    def interval(self) -> str | None:
        """`every` as a duration with a unit."""
        if self.every is None:
            return None
        for unit, size in {"d": 86_400, "h": 3600, "m": 60}.items():
            if self.every % size == 0:
                return f"{self.every // size:.0f}{unit}"
        return f"{self.every:.15g}s"

    def after(self, moment: datetime) -> Iterator[datetime]:
        """The slots later than a moment, in order."""
        moment = moment.astimezone(UTC)
        if self.every is not None:
            step = timedelta(seconds=self.every)
            yield from (_EPOCH + step * n for n in count((moment - _EPOCH) // step + 1))
            return
        for local in CronSim(str(self.cron), moment.astimezone(ZoneInfo(str(self.timezone)))):
            # In the hour that repeats, cronsim can name the first 02:30 when that is already past.
            if (slot := local.astimezone(UTC)) > moment:
                yield (moment := slot)

    def due(self, first: datetime, now: datetime, missed: str) -> list[datetime]:
        """Of the slots from `first` until now, those that get a job."""
        first, now, most = first.astimezone(UTC), now.astimezone(UTC), MISSED[missed]
        # Look back in growing steps, so that a year's outage costs no more than an hour's.
        span = timedelta(seconds=1)
        while True:
            start = max(first, now - span)
            slots = list(takewhile(now.__ge__, self.after(start)))
            if start == first:
                slots.insert(0, first)
            if start == first or len(slots) >= most:
                return [slot for slot in slots[-most:] if missed != "none" or now - slot <= LATE]
            span *= 4


def parse(cron: object, every: object, timezone: object) -> Timing:
    if (cron is None) == (every is None):
        raise InvalidArgument("Pass one of cron and every.")
    if cron is not None:
        return Timing(_expression(cron), _zone(settings.TIME_ZONE if timezone is None else timezone))
    if timezone is not None:
        raise InvalidArgument("An interval has no timezone. For a local time of day, pass cron.")
    if (seconds := durations.seconds(every, "every")) < SHORTEST:
        raise InvalidArgument(f"every must be at least {SHORTEST * 1000:.0f}ms.")
    return Timing(every=seconds)


def _expression(cron: object) -> str:
    fields = ALIASES.get(cron.strip().lower(), cron).split() if isinstance(cron, str) else []
    # A sixth field means seconds to some programs and years to others.
    if len(fields) != 5:
        raise InvalidArgument(
            "cron is five fields (minute, hour, day, month, weekday) "
            f"or one of {', '.join(ALIASES)}, not {show(cron)}."
        )
    try:
        next(CronSim(" ".join(fields), _EPOCH))
    except (CronSimError, ValueError) as error:
        raise InvalidArgument(f"{error} in cron expression {show(cron)}.") from None
    except StopIteration:
        raise InvalidArgument(f"No date matches cron expression {show(cron)}.") from None
    return " ".join(fields)


def _zone(zone: object) -> str:
    try:
        return ZoneInfo(str(zone)).key
    except (KeyError, ValueError, OSError):
        raise InvalidArgument(f"timezone must be a name such as 'Europe/Berlin', not {show(zone)}.") from None
