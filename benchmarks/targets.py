"""What we aim at. A target bounds our median by `factor` times a reference.

The reference is a tuple of peers (the best of them), the name of another case of ours, or None for 1.
"""

from fnmatch import fnmatch
from operator import ge, le

from benchmarks.systems import (
    DJANGO_PEERS,
    OURS,
    PEERS,
    POLLING_PEERS,
    POSTGRES_PEERS,
    TASKS_PEERS,
    WORKFLOW_PEERS,
)

TARGETS = [
    # workload, cases, comparison, factor, reference
    ("drain", "sync", ge, 3, PEERS),
    ("drain", "async", ge, 2, PEERS),
    ("drain", "sync", ge, 4, ("pgqueuer",)),
    ("drain", "async", ge, 3, ("pgqueuer",)),
    ("drain-tasks", "*", ge, 10, TASKS_PEERS),
    ("orm", "insert", ge, 2, (*DJANGO_PEERS, "celery")),
    ("orm", "insert", ge, 0.9, "the same inserts with no queue"),
    ("features", "*", ge, 2, PEERS),
    ("send", "[ai]*", ge, 1, POSTGRES_PEERS),
    ("send", "[ai]*", ge, 2, DJANGO_PEERS),
    ("bulk", "*", ge, 2, PEERS),
    ("latency", "*", le, 1, POSTGRES_PEERS),
    ("latency", "*", le, 0.1, POLLING_PEERS),
    ("footprint", "memory", le, 2.5, "memory of plain Django"),
    ("footprint", "statements", le, 2, None),
    ("footprint", "memory after 1M jobs", le, 1.1, "memory after 100,000 jobs"),
    ("backlog", "7M other jobs", ge, 0.8, "empty table"),
    ("pinned", "old transaction open", ge, 0.7, "no old transaction"),
    *((name, "last tenth", ge, 0.9, "first tenth") for name in ("soak", "flat-out")),
    *((name, "size at the end", le, 1.2, "size halfway") for name in ("soak", "flat-out")),
    ("producers", "NOTIFY on", ge, 0.8, "NOTIFY off"),
    ("keys", "10,000 keys", ge, 0.3, "no keys"),
    ("keys", "10,000 keys, beside one long key", ge, 0.9, "10,000 keys"),
    ("options", "a rate that does not bind", ge, 0.25, "plain"),
    ("options", "sync timeout", ge, 0.25, "plain"),
    ("options", "max_in_flight=20", ge, 0.15, "plain"),
    ("options", "atomic", ge, 0.07, "plain"),
    ("options", "max_attempts=1", ge, 0.06, "plain"),
    ("options", "drain()", ge, 0.06, "plain"),
    ("options", "one concurrency key*", ge, 0.01, "plain"),
    *(("task-shapes", case, ge, 0.7, "plain") for case in ("*with *", "typed tasks")),
    ("tenants", "1 tenant", ge, 0.3, "plain"),
    ("tenants", "1*00 tenants", ge, 0.3, "plain"),
    ("tenants", "* with limits", ge, 0.15, "plain"),
    ("tenants", "100 tenants with keys", ge, 0.5, "1,000 keys"),  # The slower of the two alone.
    ("fair-share", "beside [!p]*", ge, 0.8, "beside plain"),
    ("tenant-producers", "one tenant", ge, 0.8, "no tenant"),
    ("quiet-tenant", "*", le, 1000, None),
    ("five-steps", "*", ge, 5, WORKFLOW_PEERS),
    ("fan-in", "*", ge, 20, WORKFLOW_PEERS),
    ("many-children", "speed, *", ge, 0.5, "speed, 10,000 children"),
    ("many-children", "peak memory, 1M children", le, 1.2, "*, 10,000 children"),
    ("limited-workflows", "[!p]*", ge, 0.5, "plain"),
    ("waiting", "drain, 1*", ge, 0.8, "*, nothing"),
    # The same, but for a statement or two that fall on either side of the ten seconds.
    ("waiting", "idle statements, 1*", le, 1.15, "*, nothing"),
    ("listing", "*, 1M jobs", le, 2, "*, 10,000 jobs"),
    ("scrape", "10,000 queues", le, 1000, None),
    ("admin", "*, 5M jobs", le, 2, "*, 5,000 jobs"),
    ("admin", "*, 5M jobs", le, 500, None),
    ("lifecycle", "*, client", le, 3, "*, bare statement"),
    ("lifecycle", "growth of Python's memory", le, 10, None),
    ("http", "HTTP, *", ge, 0.5, "Python client"),
    ("http", "1,000 long-polls", le, 10, None),
]


def verdicts(results):
    """Yield (workload, case, target, reference's name, ratio, met) where both sides were measured."""
    for workload, pattern, compare, factor, reference in TARGETS:
        rows = []
        for case, medians in results.medians(workload).items():
            if not fnmatch(case, pattern) or OURS not in medians:
                continue
            if isinstance(reference, tuple):
                rivals = {name: medians[name] for name in reference if name in medians}
            elif reference:
                other = reference.replace("*", case.rpartition(", ")[0])
                rivals = {name: row[OURS] for name, row in results.medians(workload).items() if name == other}
            else:
                rivals = {"": 1}
            if rivals and all(rivals.values()):  # At a small scale, a count can be zero.
                best = (max if compare is ge else min)(rivals, key=rivals.get)
                ratio = medians[OURS] / rivals[best]
                words = f"at {'least' if compare is ge else 'most'} {factor:g}{'x' if best else ''}"
                rows.append((workload, case, words, best, ratio, compare(ratio, factor)))
        if len(rows) > 5:  # Too many to list: every miss, or else the closest call.
            closest = (min if compare is ge else max)(rows, key=lambda row: row[4])
            rows = [row for row in rows if not row[5]] or [closest]
        yield from rows
