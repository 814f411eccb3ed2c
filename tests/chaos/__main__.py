"""Send and run jobs while workers, connections and PostgreSQL fail, then check that every promise held."""

import argparse
import secrets
import signal
import sys
import tempfile

import django
from django.conf import settings

from devtools.postgres import Cluster
from tests.settings import database
from tests.worker.harness import APPS
from tests.worker.proxy import Proxy
from tests.workflows.harness import Fleet

#: Any receipt now settles its job.
NO_FENCE = {"django_plaxqueue.store.jobs.settle.FENCE": "job.id = given.id"}


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, default=200_000, help="how many to commit (default: 200000)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats a script")
    parser.add_argument("--only", metavar="WORD", default="", help="only faults with this in their name")
    parser.add_argument("--no-fence", action="store_true", help="take fencing out, to see the check fail")
    return parser, parser.parse_args()


def main():
    parser, options = parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the workers are ended too.
    with (
        Cluster(tcp=True) as cluster,
        Proxy(cluster.url) as proxy,
        tempfile.TemporaryDirectory() as folder,
        Fleet(folder, cluster.url, "tests.chaos.queues") as fleet,
    ):
        settings.configure(DATABASES={"default": database(cluster.url)}, INSTALLED_APPS=APPS)
        django.setup()
        from tests.chaos.faults import NAMES
        from tests.chaos.run import run

        if not (faults := [name for name in NAMES if options.only in name]) or options.jobs < 1:
            parser.error(f"--jobs is at least 1, and --only is part of one of: {', '.join(NAMES)}")
        print(f"Seed {options.seed}")
        patch = NO_FENCE if options.no_fence else {}
        try:
            ledger, workflows = run(
                cluster, proxy, fleet, jobs=options.jobs, seed=options.seed, faults=faults, patch=patch
            )
        except Exception:
            print(fleet.logs(), file=sys.stderr)
            raise
        return report(ledger, workflows, refused=len(fleet.journal.find("refused")))


def report(ledger, workflows, refused):
    facts = {
        "jobs committed": len(ledger.committed),
        "jobs rolled back": len(ledger.queues) - len(ledger.committed),
        "deliveries": len(ledger.runs),
        "deliveries to tenants with limits": len(ledger.narrow_runs) + len(ledger.metered_runs),
        "atomic writes": len(ledger.writes),
        "workflows": len(workflows.ids),
        "atomic steps and children": len(workflows.writes),
        "stale acks refused to handlers": refused,
    }
    violations = ledger.violations() | workflows.violations()
    print()
    for name, number in facts.items():
        print(f"{number:9,}  {name}")
    for name, jobs in violations.items():
        print(f"{len(jobs):9,}  {name}", *([sorted(jobs)[:10]] if jobs else []))
    failed = any(violations.values())
    print("FAILED" if failed else "PASSED")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
