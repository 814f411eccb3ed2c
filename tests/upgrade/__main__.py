"""Upgrade a site that runs the released code while it sends and works, then check that every promise held."""

import argparse
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psycopg

from devtools.postgres import Cluster
from devtools.programs import ROOT
from tests.upgrade import release
from tests.upgrade.docs import ReleasedDocs
from tests.upgrade.release import Site
from tests.upgrade.run import Upgrade

SERVER = {"log_line_prefix": "[%a] ", "max_wal_size": "8GB", "shared_buffers": "512MB"}


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade", description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=5_000_000, help="how many are stored beforehand (default: 5000000)")
    add("--workers", type=int, default=2, help="how many of each version, and as many senders (default: 2)")
    add("--rounds", type=int, default=30, help="of traffic, with both versions at work (default: 30)")
    add("--only", choices=("database", "docs"), help="the upgrade alone, or the released docs' examples")
    add("--sabotage", action="store_true", help="let the migration block, and harm rows, to see checks fail")
    options = parser.parse_args()
    if options.jobs < 100 or min(options.workers, options.rounds) < 1:
        parser.error("--jobs is at least 100, and --workers and --rounds are at least 1.")
    if not release.has_history():
        parser.error(release.NO_HISTORY)
    return options


def main():
    options, started = parse(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the workers are ended too.

    def say(text):
        print(f"{time.monotonic() - started:6.1f}s  {text}", flush=True)

    facts, violations = {}, {}
    with Cluster(SERVER) as cluster, tempfile.TemporaryDirectory() as folder:
        for name, part in (("database", upgrade_database), ("docs", run_released_docs)):
            if options.only in (None, name):
                its_facts, its_violations = part(cluster, Path(folder), options, say)
                facts, violations = facts | its_facts, violations | its_violations
    print()
    for name, number in facts.items():
        print(f"{number:9,}  {name}")
    for name, cases in violations.items():
        print(f"{len(cases):9,}  {name}", *(f"\n{'':13}{case}" for case in cases[:5]), sep="")
    failed = any(violations.values())
    print("FAILED" if failed else "PASSED")
    return int(failed)


def upgrade_database(cluster, folder, options, say):
    with (
        Site(folder / "old", cluster.url, release.extract(folder / "package", "django_plaxqueue")) as old,
        Site(folder / "new", cluster.url, ROOT) as new,
        psycopg.connect(cluster.url, autocommit=True) as connection,
    ):
        try:
            ledger = Upgrade(cluster, connection, old, new, say).run(
                jobs=options.jobs, workers=options.workers, rounds=options.rounds, sabotage=options.sabotage
            )
        except Exception:
            print(old.logs(), new.logs(), sep="\n", file=sys.stderr)
            raise
    crossings = Counter((run.name.split()[0], run.version) for run in ledger.runs if run.name[0].isdigit())
    slowest = max(ledger.steps, key=lambda step: step.seconds)
    facts = {
        "jobs stored beforehand": ledger.before["bulk jobs"][0],
        "jobs sent meanwhile": len(ledger.planned),
        **{f"runs by {by} of jobs from {of}": count for (of, by), count in sorted(crossings.items())},
        "slots of a schedule": len(ledger.slots),
        "stored things compared": len(ledger.before),
        f"milliseconds for the slowest step of a sender ({slowest.step})": round(slowest.seconds * 1000),
    }
    return facts, ledger.violations()


def run_released_docs(cluster, folder, options, say):
    docs = ReleasedDocs(cluster.url, folder / "docs")
    count, failed = docs.check(docs.pages)
    say("the examples of the released docs have run")
    return {"examples of the released docs": count}, {"examples that no longer run": failed}


if __name__ == "__main__":
    sys.exit(main())
