"""plaxqueue primitive ..."""

from argparse import Namespace

from django_plaxqueue.cli.console import Console, as_dict, counted
from django_plaxqueue.cli.parsing import GROUP, ONLY_GROUP, Commands, argument, primitive_of
from django_plaxqueue.client.primitive import LOCK_WAIT, create_primitive, list_primitives
from django_plaxqueue.values.scalars import DEFAULT_NAME, DEFAULT_PRIMITIVE, STATUSES

commands = Commands("primitive", "Create, pause, snapshot, restore, fork and delete primitives.")

NAMED = (argument("primitive", help="the primitive's name or id"), GROUP)
SNAPSHOT = argument("snapshot", help="the snapshot's name")
WAIT = argument(
    "--wait",
    default=LOCK_WAIT,
    metavar="DURATION",
    help="how long to wait for open transactions that use its jobs (default: %(default)s)",
)


@commands.add("create", argument("name", help="unique in its group"), GROUP)
def create(console: Console, options: Namespace) -> None:
    """Make a primitive, and print its id."""
    group = DEFAULT_NAME if options.group is None else options.group
    made = create_primitive(options.name, group=group, using=options.database)
    console.result(made.info(), made.id)


@commands.add("list", ONLY_GROUP)
def list_(console: Console, options: Namespace) -> None:
    """List primitives."""
    columns = "id group name paused created_at"
    found = list_primitives(options.group, using=options.database)
    rows = ({name: getattr(primitive, name) for name in columns.split()} for primitive in found)
    console.table(rows, columns, "No primitives.")


@commands.add("pause", *NAMED)
def pause(console: Console, options: Namespace) -> None:
    """Make every send, publish and receive fail.

    To stop deliveries and still accept sends, use `plaxqueue hold`.
    """
    primitive = primitive_of(options)
    primitive.pause()
    console.result(primitive.info(), f"Paused {primitive.full_name}. Sends fail until it is resumed.")


@commands.add("resume", *NAMED)
def resume(console: Console, options: Namespace) -> None:
    """End a pause."""
    primitive = primitive_of(options)
    primitive.resume()
    console.result(primitive.info(), f"Resumed {primitive.full_name}.")


@commands.add("snapshot", *NAMED, argument("snapshot", nargs="?", help="its name (default: the time in UTC)"))
def snapshot(console: Console, options: Namespace) -> None:
    """Record every job at one instant, and print the snapshot's name."""
    with console.progress("Copying jobs"):
        taken = primitive_of(options).snapshot(options.snapshot)
    console.result(taken, taken.name)


@commands.add("snapshots", *NAMED)
def snapshots(console: Console, options: Namespace) -> None:
    """List a primitive's snapshots."""
    console.table(primitive_of(options).snapshots(), "name job_count created_at", "No snapshots.")


@commands.add("restore", *NAMED, SNAPSHOT, WAIT, asks=True)
def restore(console: Console, options: Namespace) -> None:
    """Replace all of a primitive's jobs with those of a snapshot."""
    primitive = primitive_of(options)
    if console.interactive:
        preview = primitive.preview_restore(options.snapshot)
        console.confirm(
            f"This puts back {counted(preview.restored)} in {primitive.full_name}. It drops "
            f"{counted(preview.dropped, 'newer job')}, and {counted(preview.rerun, 'finished job')} "
            f"will run again. Of the dropped jobs, {preview.dropped_unfinished:,} have not finished. "
            f"It undoes the replay or removal of {counted(preview.reverted)}, "
            f"and the mending of {preview.rewritten:,}."
        )
    with console.progress("Restoring"):
        count = primitive.restore(options.snapshot, wait=options.wait)
    console.result({"restored": count}, f"Restored {counted(count)}.")


@commands.add("delete-snapshot", *NAMED, SNAPSHOT, asks=True)
def delete_snapshot(console: Console, options: Namespace) -> None:
    """Delete a snapshot."""
    primitive = primitive_of(options)
    for found in primitive.snapshots():
        if found.name == options.snapshot:
            console.confirm(f"This deletes snapshot {found.name}, which holds {counted(found.job_count)}.")
    with console.progress("Deleting"):
        primitive.delete_snapshot(options.snapshot)
    console.result({"deleted": options.snapshot}, f"Deleted snapshot {options.snapshot}.")


@commands.add(
    "fork",
    *NAMED,
    argument("name", help="the copy's name"),
    argument("--to-group", metavar="GROUP", help="the copy's group (default: the same)"),
)
def fork(console: Console, options: Namespace) -> None:
    """Copy every job into a new primitive, and print its id."""
    with console.progress("Copying jobs"):
        copy = primitive_of(options).fork(options.name, group=options.to_group)
    console.result(copy.info(), copy.id)


@commands.add("delete", *NAMED, WAIT, asks=True)
def delete(console: Console, options: Namespace) -> None:
    """Delete a primitive with its jobs, archive, snapshots and subscriptions."""
    primitive = primitive_of(options)
    name = primitive.full_name
    if console.interactive and primitive.id != DEFAULT_PRIMITIVE:  # That one will be refused.
        jobs = sum(as_dict(queue)[status] for queue in primitive.queues() for status in STATUSES)
        kept = counted(len(primitive.snapshots()), "snapshot")
        console.confirm(f"This deletes {name} with {counted(jobs)}, {kept}, its archive and subscriptions.")
    with console.progress("Deleting"):
        primitive.delete(wait=options.wait)
    console.result({"deleted": primitive.id}, f"Deleted {name}.")
