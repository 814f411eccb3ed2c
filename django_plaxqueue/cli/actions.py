"""plaxqueue requeue, cancel, discard, purge and replay"""

from argparse import Namespace
from collections.abc import Callable

from django.db.models import Q
from django.db.transaction import atomic

from django_plaxqueue.cli.console import Console, counted
from django_plaxqueue.cli.parsing import ONLY_TENANT, QUEUE, Commands, argument, queue_of
from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.selection import Selection
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs.actions import OperatorAction
from django_plaxqueue.values.records import CANCELLED
from django_plaxqueue.values.scalars import FINISHED_STATUSES

commands = Commands()

FILTERS = (
    argument("--older-than", metavar="DURATION", help="only jobs that finished this long ago, such as 7d"),
    argument("--task", metavar="PATH", help="only jobs of this task"),
    argument("--error-type", metavar="PATH", help="only jobs whose error_type is this; `show` prints it"),
    ONLY_TENANT,
)
IDS_OR_ALL = (
    argument("ids", nargs="*", metavar="ID", help="job ids"),
    argument("--all-dead", action="store_true", help="every dead job that passes the filters"),
    *FILTERS,
)


@commands.add(
    "requeue",
    *QUEUE,
    *IDS_OR_ALL,
    argument("--spread", metavar="DURATION", help="with --all-dead, make them due over this long"),
    argument("--skip-cancelled", action="store_true", help="with --all-dead, leave cancelled jobs dead"),
)
def requeue(console: Console, options: Namespace) -> None:
    """Make done or dead jobs ready again, with their attempts reset."""
    queue, skipped, cancelled = queue_of(options), 0, 0
    if _by_id(options):
        count = _each(queue, queue.requeue, options.ids)
    else:
        dead = _select(queue, "dead", options)
        if options.skip_cancelled:
            dead = dead._where(~Q(error_type=CANCELLED))
        still_cancelled = dead._where(Q(error_type=CANCELLED)).count
        before = still_cancelled()
        count, skipped = _in_batches(console, dead, "requeue", options.spread)
        cancelled = before - still_cancelled()
    text = f"Requeued {counted(count)}."
    if cancelled:
        text += f" Of those, {cancelled:,} had been cancelled. --skip-cancelled leaves such jobs out."
    if skipped:
        text += f" Left {skipped:,} dead, since another job holds the same dedupe key."
    result = {"requeued": count, "skipped": skipped}
    console.result(result | {"cancelled": cancelled} if options.all_dead else result, text)


@commands.add("cancel", *QUEUE, argument("ids", nargs="+", metavar="ID", help="job ids"))
def cancel(console: Console, options: Namespace) -> None:
    """Make ready or leased jobs dead. A running one is stopped."""
    queue = queue_of(options)
    count = _each(queue, queue.cancel, options.ids)
    console.result({"cancelled": count}, f"Cancelled {counted(count)}.")


@commands.add("discard", *QUEUE, *IDS_OR_ALL, asks=True)
def discard(console: Console, options: Namespace) -> None:
    """Delete jobs that are not leased."""
    queue = queue_of(options)
    if _by_id(options):
        console.confirm(f"This deletes {counted(len(set(options.ids)))} from {queue.name}.")
        count = _each(queue, queue.discard, options.ids)
    else:
        count = _remove(console, queue, "dead", "discard", options)
    console.result({"discarded": count}, f"Discarded {counted(count)}.")


@commands.add("purge", *QUEUE, argument("status", choices=FINISHED_STATUSES), *FILTERS, asks=True)
def purge(console: Console, options: Namespace) -> None:
    """Delete done or dead jobs."""
    count = _remove(console, queue_of(options), options.status, "purge", options)
    console.result({"purged": count}, f"Purged {counted(count)}.")


@commands.add("replay", *QUEUE, argument("id", type=int, help="an id that `archived` lists"))
def replay(console: Console, options: Namespace) -> None:
    """Send an archived job again, and print the new job's id."""
    sent = queue_of(options).replay_archived(options.id)
    console.result({"id": sent.id}, sent.id)


def _by_id(options: Namespace) -> bool:
    if bool(options.ids) == options.all_dead:
        raise InvalidArgument("Give either job ids or --all-dead.")
    for name in ("older_than", "task", "error_type", "tenant", "spread", "skip_cancelled"):
        if options.ids and getattr(options, name, None) not in (None, False):
            raise InvalidArgument(f"--{name.replace('_', '-')} goes with --all-dead, not with job ids.")
    return bool(options.ids)


def _each(queue: Queue, change: Callable[[int], None], ids: list[str]) -> int:
    """Change all of the jobs or none. In the order of their ids, so that two commands cannot deadlock."""
    using = queue.locator.resolve()[0]
    numbers = sorted({job_number(using, id, "ID") for id in ids})
    with atomic(using):
        for number in numbers:
            change(number)
    return len(numbers)


def _select(queue: Queue, status: str, options: Namespace) -> Selection:
    given = {name: getattr(options, name) for name in ("older_than", "task", "error_type", "tenant")}
    return queue.select(status, **{name: value for name, value in given.items() if value is not None})


def _remove(console: Console, queue: Queue, status: str, action: OperatorAction, options: Namespace) -> int:
    selection = _select(queue, status, options)
    if console.interactive and (count := selection.count()):
        console.confirm(f"This deletes {counted(count, f'{status} job')} from {queue.name}.")
    return _in_batches(console, selection, action)[0]


def _in_batches(
    console: Console, selection: Selection, action: OperatorAction, spread: str | None = None
) -> tuple[int, int]:
    """How many jobs were changed, and how many were skipped."""
    skipped = 0
    total = selection.count() if console.stderr.isatty() else None
    with console.progress(f"{action.title()}:", total) as progress:
        for step in selection._steps(action, spread=spread):
            progress.done += step.changed
            skipped += step.skipped
    return progress.done, skipped
