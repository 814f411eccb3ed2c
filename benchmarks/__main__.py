"""Measure django-plaxqueue, alone and beside its peers."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import environment, systems, workloads


def parse():
    everyone = systems.EVERYONE
    groups = {**{name: (name,) for name in workloads.ALL}, **workloads.GROUPS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(groups)} (default: all)")
    add("--systems", type=lambda text: text.split(","), default=everyone, help=f"of {','.join(everyone)}")
    add("--runs", type=int, default=3, help="interleaved runs of each timed comparison (default: 3)")
    add("--scale", type=float, default=1.0, help="shrinks counts and times, for a quick check")
    add("--tune", type=json.loads, default={}, metavar="JSON", help="worker settings: '{\"processes\": 1}'")
    add("--json", type=Path, metavar="FILE", help="write every result here")
    add("--chart", type=Path, metavar="FILE", help="draw the drain results here, as SVG")
    add("--include", type=Path, nargs="+", default=[], metavar="FILE", help="report earlier results as well")
    options = parser.parse_args()
    if unknown := {*options.workloads} - {*groups} | {*options.systems} - {*everyone}:
        parser.error(f"unknown workload or system: {', '.join(sorted(unknown))}")
    if options.runs < 1 or not 0 < options.scale <= 2:
        parser.error("--runs must be at least 1, and --scale above 0 and at most 2")
    asked = options.workloads or ([] if options.include else groups)
    options.workloads = [name for name in workloads.ALL if any(name in groups[group] for group in asked)]
    return options


if __name__ == "__main__":
    options = parse()
    environment.enter()

    from benchmarks.harness import main

    sys.exit(main(options))
