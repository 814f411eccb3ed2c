"""Results as Markdown tables and as a chart."""

from collections import defaultdict
from statistics import median

from benchmarks import workloads
from benchmarks.systems import OURS, TASKS_PEERS
from benchmarks.targets import verdicts


class Results:
    """The values of each run, by workload, case and system."""

    def __init__(self, rows):
        self.values = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        self.units = {}
        measured = {row[0] for row in rows}
        for workload, case, system, value, unit in rows:
            shared = workload == "drain" and system in TASKS_PEERS and "drain-tasks" in measured
            for name in (workload, "drain-tasks")[: 1 + shared]:
                self.values[name][case][system].append(value)
                self.units[name, case] = unit

    def medians(self, workload):
        return {
            case: {system: median(values) for system, values in systems.items()}
            for case, systems in self.values.get(workload, {}).items()
        }


def number(value):
    return f"{float(f'{value:.3g}'):,.10g}"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def comparison(results, workload):
    rows = []
    for case, systems in results.values[workload].items():
        for system, values in systems.items():
            middle = median(values)
            spread = f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else ""
            comparable = system != OURS and OURS in systems and middle
            ratio = f"{number(median(systems[OURS]) / middle)}x" if comparable else ""
            rows.append([case, system, f"{number(middle)} {results.units[workload, case]}", spread, ratio])
    if all(row[1] == OURS for row in rows):
        return table(["Case", "Median", "Spread"], [[row[0], *row[2:4]] for row in rows])
    return table(["Case", "System", "Median", "Spread", "Ours / theirs"], rows)


def by_size(results, workload):
    """For cases named "what, size": one column for each size."""
    cells = defaultdict(dict)
    for case, medians in results.medians(workload).items():
        what, _, size = case.rpartition(", ")
        cells[what][size] = f"{number(medians[OURS])} {results.units[workload, case]}"
    sizes = list(dict.fromkeys(size for row in cells.values() for size in row))
    return table(
        ["Case", *sizes], [[what, *(row.get(size, "") for size in sizes)] for what, row in cells.items()]
    )


def markdown(results):
    sections = {
        workload: (
            by_size if workload in ("core-calls", "feature-calls", "admin", "listing") else comparison
        )(results, workload)
        for workload in workloads.ALL
        if workload in results.values
    }
    if rows := [
        [workload, case, target, rival, number(ratio) + ("x" if rival else ""), "yes" if met else "**no**"]
        for workload, case, target, rival, ratio, met in verdicts(results)
    ]:
        sections["Targets"] = table(["Workload", "Case", "Target", "Against", "Measured", "Met"], rows)
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items())


def chart(results):
    """Horizontal bars of the drain medians, on one scale."""
    cases = {case: bars for case, bars in results.medians("drain").items() if case in ("sync", "async")}
    longest = max((rate for bars in cases.values() for rate in bars.values()), default=1)
    parts, y = [], 0
    for case, bars in cases.items():
        y += 34
        parts.append(f'<text x="16" y="{y - 6}" font-weight="bold">Jobs a second, {case} handlers</text>')
        for system, rate in sorted(bars.items(), key=lambda bar: -bar[1]):
            width, colour = 480 * rate / longest, "#0c4b33" if system == OURS else "#a9b4b0"
            parts.append(
                f'<text x="130" y="{y + 18}" text-anchor="end">{system}</text>'
                f'<rect x="140" y="{y + 4}" width="{width:.1f}" height="18" fill="{colour}"/>'
                f'<text x="{146 + width:.1f}" y="{y + 18}">{number(rate)}</text>'
            )
            y += 24
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 16}" viewBox="0 0 700 {y + 16}" '
        'role="img" font-family="sans-serif" font-size="14" fill="#222">'
        '<title>No-op jobs drained a second</title><rect width="100%" height="100%" fill="#fff"/>'
    )
    return "\n".join([head, *parts, "</svg>\n"])
