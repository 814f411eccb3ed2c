"""plaxqueue schedule ..."""

from argparse import Namespace

from django_plaxqueue.cli.console import Console, as_dict
from django_plaxqueue.cli.parsing import Commands, argument, labels
from django_plaxqueue.client import schedules
from django_plaxqueue.worker.handlers import discover

commands = Commands("schedule", "List, pause, resume and run schedules.")

NAME = argument("name", help="the schedule's name")


@commands.add("list")
def list_(console: Console, options: Namespace) -> None:
    """List the schedules in force, with their next and last run."""
    names = labels(options)
    rows = (
        as_dict(each) | {"timing": str(each.timing), "primitive": names.get(each.primitive_id)}
        for each in schedules.list_schedules(options.database)
    )
    columns = "name timing primitive queue task paused overdue next_run last_run error"
    console.table(rows, columns, "No schedules. A worker stores them as it starts.")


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
    list_(console, options)
