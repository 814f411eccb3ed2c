"""The geometry of the SVG charts. Each span is one unit wide, and each chart 100 units high."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_plaxqueue.store.queries.rollups import Span, Throughput, percentile
from django_plaxqueue.templatetags.plaxqueue import duration, local, number

#: Round times for the top of an axis, each with a round half.
TIMES = [*(n * 10**e for e in range(-4, 1) for n in (1, 2, 4)), 10, 20, 60, 120, 240, 600, 1200, 3600, 7200]


class Period(NamedTuple):
    label: Any
    #: The roll-ups' step, in seconds and in words.
    step: int
    step_name: Any
    time_format: str


PERIODS = {
    "15m": Period(gettext_lazy("15 minutes"), 15, gettext_lazy("15 seconds"), "H:i:s"),
    "hour": Period(gettext_lazy("Hour"), 60, gettext_lazy("one minute"), "H:i"),
    "day": Period(gettext_lazy("Day"), 1800, gettext_lazy("30 minutes"), "D H:i"),
    "week": Period(gettext_lazy("Week"), 10_800, gettext_lazy("3 hours"), "j M H:i"),
}


@dataclass(frozen=True, slots=True)
class Series:
    kind: str
    label: str
    #: Its total or percentile over the whole chart.
    figure: str
    path: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    series: list[Series]
    #: From the top down.
    axis: list[str]
    #: For each span, its time and each series' value.
    rows: list[tuple[str, list[str]]]

    @property
    def tips(self) -> list[str]:
        return [
            f"{time}: " + ", ".join(f"{n} {each.label}" for n, each in zip(values, self.series, strict=True))
            for time, values in self.rows
        ]


def bars(columns: Sequence[Sequence[int]], top: float) -> list[str]:
    """One path for each layer of some stacked columns. A value above zero gets a visible height."""
    paths = [""] * len(columns[0])
    for x, column in enumerate(columns):
        floor = 100.0
        for layer, value in enumerate(column):
            if value:
                height = max(100 * value / top, 2)
                paths[layer] += f"M{x}.1 {floor:.1f}v{-height:.1f}h.8V{floor:.1f}z"
                floor -= height
    return paths


def line(values: Sequence[float | None], top: float) -> str:
    """A path that breaks where nothing was measured. A lone value is a dot."""
    path, drawing = "", False
    for x, value in enumerate(values):
        if value is not None:
            path += f"{'L' if drawing else 'M'}{x}.5 {100 - 100 * value / top:.1f}h0"
        drawing = value is not None
    return path


def sparkline(throughput: Throughput) -> dict[str, Any]:
    done, failed = bars(throughput, max(map(sum, throughput)) or 1)
    totals = {"done": sum(n for n, _failed in throughput), "failed": sum(n for _done, n in throughput)}
    return {"width": len(throughput), "done_path": done, "failed_path": failed, **totals}


def of_queue(spans: list[Span], time_format: str) -> list[Chart]:
    times = [local(span.start, time_format) for span in spans]
    failures = {"retry": _("retried"), "lost": _("lease lost"), "dead": _("dead")}
    return [
        _counts(_("Throughput"), spans, times, {"done": _("done")}),
        _counts(_("Failures"), spans, times, failures),
        _times(_("Wait"), [span.waits for span in spans], times),
        _times(_("Run time"), [span.runs for span in spans], times),
    ]


def _counts(title: str, spans: list[Span], times: list[str], labels: dict[str, str]) -> Chart:
    columns = [[getattr(span, kind) for kind in labels] for span in spans]
    top = _round_up(max(map(sum, columns)))
    totals = [number(sum(layer)) for layer in zip(*columns, strict=True)]
    series = list(map(Series, labels, labels.values(), totals, bars(columns, top)))
    return Chart(title, series, [number(top), number(top // 2), "0"], _rows(times, columns, number))


def _times(title: str, histograms: list[Any], times: list[str]) -> Chart:
    shares = {"median": (_("median"), 0.5), "tail": (_("95th percentile"), 0.95)}
    columns = [[percentile(each, share) for _label, share in shares.values()] for each in histograms]
    most = max(column[-1] or 0 for column in columns) or 1
    top = next((time for time in TIMES if time >= most), _round_up(most / 3600) * 3600)
    whole = sum(map(Counter, histograms), Counter[str]())
    series = [
        Series(kind, label, duration(percentile(whole, share)), line(values, top))
        for (kind, (label, share)), values in zip(shares.items(), zip(*columns, strict=True), strict=True)
    ]
    return Chart(title, series, [duration(top), duration(top / 2), "0"], _rows(times, columns, duration))


def _rows(times: list[str], columns: list[Any], show: Callable[[Any], str]) -> list[tuple[str, list[str]]]:
    return [(time, list(map(show, column))) for time, column in zip(times, columns, strict=True)]


def _round_up(most: float) -> int:
    """The next round, even number."""
    unit = 10 ** int(math.log10(max(most, 1)))
    return int(next(n * unit for n in (1, 2, 4, 6, 8, 10) if n * unit >= max(most, 2)))
