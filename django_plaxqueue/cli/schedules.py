"""plaxqueue schedule ..."""

from argparse import Namespace

from django_plaxqueue import schedule_text
from django_plaxqueue.cli.console import Console, as_dict, as_text
from django_plaxqueue.cli.parsing import PRIMITIVE, Commands, argument, full_names, queue_of
from django_plaxqueue.client import saved_schedules, schedules
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values.cron import MISSED
from django_plaxqueue.values.messages import OPTIONS, SCHEDULE_OPTIONS
from django_plaxqueue.worker.handlers import discover

commands = Commands("schedule", "List, save, delete, pause, resume and run schedules.")

NAME = argument("name", help="the schedule's name")
SHOWN = 50


@commands.add(
    "list",
    argument("--limit", type=int, metavar="N", help=f"up to 1000 (default: {SHOWN}, or all with --json)"),
    argument("--after", metavar="NAME", help="go on after this name"),
)
def list_(console: Console, options: Namespace) -> None:
    """List the schedules in force by name, with their next and last run."""
    _list(console, options, options.limit, options.after)


@commands.add(
    "save",
    NAME,
    argument("--cron", metavar="EXPRESSION", help="five fields, such as '0 7 * * mon'"),
    argument("--timezone", metavar="ZONE", help="for --cron (default: the site's)"),
    argument("--every", metavar="DURATION", help="in place of --cron, such as 15m"),
    argument("--queue", help="the queue's name; with --task, in place of the task's own"),
    *PRIMITIVE,
    argument("--body", metavar="JSON", help="each job's body"),
    argument("--task", metavar="PATH", help="a task's dotted path, in place of --body"),
    # Django takes an option named `args` for the command's own positional arguments.
    argument("--args", dest="task_args", metavar="JSON", help="a list, for the task"),
    argument("--kwargs", metavar="JSON", help="an object, for the task"),
    argument("--missed", choices=list(MISSED), help="which missed slots get a job (default: one)"),
    argument(
        "--no-overlap", dest="overlap", action="store_false", help="skip while the last job is unfinished"
    ),
    *(argument(f"--{name.replace('_', '-')}", help=OPTIONS[name].help) for name in SCHEDULE_OPTIONS),
)
def save(console: Console, options: Namespace) -> None:
    """Store a schedule that deploys leave alone, or replace the saved one of that name."""
    if options.task is not None and (options.primitive or options.group):
        raise InvalidArgument("A task's primitive is its backend's. Leave out --primitive and --group.")
    queue = None if options.queue is None else queue_of(options)
    declaration = schedule_text.parse(options.name, vars(options) | {"args": options.task_args}, queue)
    using, _ = saved_schedules.check(declaration)
    if options.database not in (None, using):
        raise InvalidArgument(f"That task's jobs go to database {using}, not {options.database}.")
    saved_schedules.save(declaration)
    saved = schedules.describe(schedules.find(using, options.name))
    when = "It is paused." if saved.paused else f"It next runs at {as_text(saved.next_run)}."
    console.result({"name": saved.name, "next_run": saved.next_run}, f"Saved {saved.name}. {when}")


@commands.add("delete", NAME, asks=True)
def delete(console: Console, options: Namespace) -> None:
    """Delete a saved schedule."""
    console.confirm(f"This deletes schedule {options.name}.")
    saved_schedules.delete_schedule(options.name, options.database)
    console.result({"name": options.name, "deleted": True}, f"Deleted {options.name}.")


@commands.add("pause", NAME)
def pause(console: Console, options: Namespace) -> None:
    """Send none of a schedule's jobs until it is resumed."""
    schedules.pause_schedule(options.name, options.database)
    console.result({"name": options.name, "paused": True}, f"Paused {options.name}.")


@commands.add("resume", NAME)
def resume(console: Console, options: Namespace) -> None:
    """Go on from a schedule's next slot."""
    schedules.resume_schedule(options.name, options.database)
    console.result({"name": options.name, "paused": False}, f"Resumed {options.name}.")


@commands.add("run", NAME)
def run(console: Console, options: Namespace) -> None:
    """Send a schedule's job now, and print its id."""
    sent = schedules.run_schedule(options.name, options.database)
    console.result(as_dict(sent), sent.id)


@commands.add("sync")
def sync(console: Console, options: Namespace) -> None:
    """Put this code's schedules in force, even over newer ones, and list them."""
    discover()
    schedules.sync_schedules(options.database, force=True)
    _list(console, options)


def _list(console: Console, options: Namespace, limit: int | None = None, after: str | None = None) -> None:
    if limit is None and not console.json:
        limit = SHOWN
    page, names = schedules.list_schedules(options.database, limit=limit, after=after), full_names(options)
    rows = (
        as_dict(each) | {"timing": str(each.timing), "primitive": names.get(each.primitive_id)}
        for each in page
    )
    columns = "name timing primitive queue task saved paused overdue next_run last_run error"
    console.table(rows, columns, "No schedules. A worker stores the declared ones as it starts.")
    if page.next:
        console.note(f"There are more: schedule list --after={page.next}")
