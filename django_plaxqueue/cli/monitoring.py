"""plaxqueue audit, workers and health"""

import socket
from argparse import Namespace
from datetime import timedelta

from django.core.management.base import CommandError
from django.utils import timezone

from django_plaxqueue.cli.console import Console, as_dict, as_json, counted, printable
from django_plaxqueue.cli.parsing import (
    ONLY_GROUP,
    ONLY_PRIMITIVE,
    PAGING,
    Commands,
    argument,
    full_names,
    primitive_of,
)
from django_plaxqueue.client.audit import audit_entries
from django_plaxqueue.client.health import KINDS, Problem, problems, stalled
from django_plaxqueue.client.primitive import list_primitives
from django_plaxqueue.client.workers import list_workers
from django_plaxqueue.errors import NotFound
from django_plaxqueue.values import durations, scalars

commands = Commands()


@commands.add(
    "audit",
    ONLY_PRIMITIVE,
    ONLY_GROUP,
    argument("--queue", help="only this queue"),
    argument("--job", metavar="ID", help="only entries that list this job"),
    argument("--action", help="only this action, such as requeue"),
    argument("--actor", help="only this actor"),
    argument("--since", metavar="DURATION", help="only this far back, such as 1h; it speeds up a search"),
    *PAGING,
)
def audit(console: Console, options: Namespace) -> None:
    """List the audit log, newest first."""
    primitive_id = since = None
    if options.primitive is not None:
        try:
            primitive_id = primitive_of(options).id
        except NotFound:
            # The entries of a deleted primitive are still there, under its id.
            if options.group is not None or len(options.primitive) != 36:
                raise
            primitive_id = scalars.uuid(options.primitive, "--primitive")
    if options.since is not None:
        since = timezone.now() - timedelta(seconds=durations.seconds(options.since, "--since"))
    page = audit_entries(
        primitive_id=primitive_id,
        job_id=options.job,
        since=since,
        using=options.database,
        **{name: getattr(options, name) for name in ("group", "queue", "action", "actor", "limit", "after")},
    )
    names = full_names(options)
    rows = (
        as_dict(entry)
        | {
            "primitive": names.get(entry.primitive_id, entry.primitive_id),
            "jobs": entry.job_ids if len(entry.job_ids) <= 3 else counted(len(entry.job_ids)),
            "detail": entry.detail and as_json(entry.detail),
        }
        for entry in page.data
    )
    console.page(page, rows, "at actor action primitive queue jobs detail", "No entries.")


@commands.add("workers")
def workers(console: Console, options: Namespace) -> None:
    """List the workers."""
    rows = (
        as_dict(worker)
        | {
            "state": worker.state,
            "serves": f"{worker.group or '*'}/{worker.primitive or '*'}",
            "jobs": len(worker.running),
        }
        for worker in list_workers(options.database)
    )
    columns = "name state version processes concurrency jobs seen_at serves queues"
    console.table(rows, columns, "No workers.")


@commands.add(
    "health",
    ONLY_PRIMITIVE,
    ONLY_GROUP,
    argument(
        "--ignore",
        action="append",
        default=[],
        choices=KINDS,
        metavar="KIND",
        help=f"pass over a kind of problem; repeat it for more ({', '.join(KINDS)})",
    ),
    argument(
        "--worker",
        nargs="?",
        const=socket.gethostname(),
        metavar="NAME",
        help="check only that a worker of this name or host is alive and not stalled (default: this host)",
    ),
)
def health(console: Console, options: Namespace) -> None:
    """List what is wrong, as the admin's overview does. Exit with 1 if anything is."""
    if options.worker is not None:
        found = _probe(options.worker, options.database)
    else:
        primitive = None if options.primitive is None else primitive_of(options).id
        if options.group is not None and not list_primitives(options.group, using=options.database):
            raise NotFound(f"There is no primitive in group {options.group!r}.")
        found = problems(options.database, options.group, primitive)
    found = [problem for problem in found if problem.kind not in options.ignore]
    console.table(found, "kind since message", "No problems.")
    if found:
        raise CommandError(printable(f"{counted(len(found), 'problem')}: {found[0].message}"))


def _probe(name: str, using: str | None) -> list[Problem]:
    if live := [each for each in list_workers(using) if each.alive and name in (each.name, each.host)]:
        return stalled(live)
    return [Problem("no_worker", f"No live worker has the name or host {name}.")]
