from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_plaxqueue.values import cron

BERLIN = ZoneInfo("Europe/Berlin")
# The clocks change at 01:00 UTC on these days.
CHANGES = [datetime(2026, 3, 29, 1, tzinfo=UTC), datetime(2026, 10, 25, 1, tzinfo=UTC)]
NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)


def in_berlin(expression):
    return cron.parse(expression, None, "Europe/Berlin")


def ticks(timing, start, end, step):
    """The slots that get a job when a worker looks at every step."""
    sent, upcoming = [], next(timing.after(start))
    while (start := start + step) <= end:
        if upcoming <= start:
            sent += timing.due(upcoming, start, "all")
            upcoming = next(timing.after(start))
    return sent


@pytest.mark.parametrize("change", CHANGES, ids=["spring", "autumn"])
@pytest.mark.parametrize("step", [timedelta(minutes=1), timedelta(minutes=47), timedelta(hours=24)], ids=str)
class TestDaylightSaving:
    def sent(self, expression, change, step):
        start = change - timedelta(days=1, hours=12)
        return ticks(in_berlin(expression), start, start + timedelta(days=3), step)

    def test_six_stays_local(self, change, step):
        assert [f"{s.astimezone(BERLIN):%H:%M}" for s in self.sent("0 6 * * *", change, step)] == [
            "06:00"
        ] * 3

    def test_half_past_two_runs_once_each_day(self, change, step):
        days = [slot.astimezone(BERLIN).day for slot in self.sent("30 2 * * *", change, step)]
        assert days == [change.day - 1, change.day, change.day + 1]

    def test_quarter_hours_have_no_gap(self, change, step):
        slots = self.sent("*/15 * * * *", change, step)
        assert {later - earlier for earlier, later in pairwise(slots)} == {timedelta(minutes=15)}


def test_a_start_in_the_repeated_hour_does_not_go_back():
    second_ten_past_two = CHANGES[1] + timedelta(minutes=10)
    assert next(in_berlin("30 2 * * *").after(second_ten_past_two)) == datetime(
        2026, 10, 26, 1, 30, tzinfo=UTC
    )


@settings(max_examples=60)
@given(
    expression=st.sampled_from(["30 2 * * *", "*/20 * * * *", "0,30 2,3 * * *", "15 * * * *", "* 2 * * *"]),
    change=st.sampled_from(CHANGES),
    minutes=st.integers(-200, 200),
)
def test_looking_back_finds_the_slot_that_counting_forward_does(expression, change, minutes):
    timing, now = in_berlin(expression), change + timedelta(minutes=minutes)
    slots = list(takewhile(now.__ge__, timing.after(change - timedelta(days=2))))
    assert timing.due(slots[0], now, "one") == slots[-1:]
    assert timing.due(slots[0], now, "all") == slots


@pytest.mark.parametrize(
    ("alias", "first"),
    [
        ("@hourly", "2026-06-01 13"),
        ("@daily", "2026-06-02 00"),
        (" @Midnight ", "2026-06-02 00"),
        ("@weekly", "2026-06-07 00"),
        ("@monthly", "2026-07-01 00"),
        ("@yearly", "2027-01-01 00"),
        ("@annually", "2027-01-01 00"),
    ],
)
def test_aliases(alias, first):
    assert f"{next(cron.parse(alias, None, None).after(NOON)):%Y-%m-%d %H}" == first


def test_the_zone_defaults_to_the_sites(settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    assert next(cron.parse("@daily", None, None).after(NOON)) == NOON + timedelta(hours=6, minutes=30)
    assert cron.parse("@daily", None, BERLIN) == in_berlin("0 0 * * *")


def test_intervals_fall_on_round_times_whenever_they_start():
    slots = islice(cron.parse(None, "30s", None).after(NOON + timedelta(seconds=7.5)), 2)
    assert list(slots) == [NOON + timedelta(seconds=30), NOON + timedelta(seconds=60)]


@pytest.mark.parametrize("timing", [cron.Timing(every=60), cron.Timing("* * * * *", "UTC")], ids=str)
def test_a_long_outage_is_bounded(timing):
    slots = timing.due(NOON - timedelta(days=36_500), NOON, "all")
    assert slots == [NOON - timedelta(minutes=n) for n in reversed(range(1000))]


def test_none_sends_only_a_slot_that_is_on_time():
    hourly = cron.Timing(every=3600)
    assert hourly.due(NOON - timedelta(days=1), NOON + timedelta(seconds=60), "none") == [NOON]
    assert hourly.due(NOON - timedelta(days=1), NOON + timedelta(seconds=61), "none") == []


def test_a_timing_reads_well():
    assert [str(cron.parse(None, every, None)) for every in ("500ms", "90s", "5m", "36h", "14d")] == [
        *("every 0.5s", "every 90s", "every 5m", "every 36h", "every 14d")
    ]
    assert str(in_berlin("30  2 * * *")) == "30 2 * * * (Europe/Berlin)"
