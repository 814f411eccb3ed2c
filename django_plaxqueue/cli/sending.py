"""plaxqueue send and import"""

from argparse import SUPPRESS, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any

from django_plaxqueue.cli.console import Console, as_dict, counted
from django_plaxqueue.cli.files import ENCODING, send_file
from django_plaxqueue.cli.parsing import QUEUE, Argument, Commands, argument, primitive_of, queue_of
from django_plaxqueue.client import exports
from django_plaxqueue.client.primitive import get_primitive
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.values import bodies, scalars
from django_plaxqueue.values.messages import OPTIONS, Message

commands = Commands()


def whole_or_none(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither a whole number nor 'none'") from None


def time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a time such as 2030-01-31T09:00Z") from None


METAVARS = {
    "duration": "DURATION",
    "time": "TIME",
    "deadline": "DURATION|TIME",
    "integer": "N",
    "key": "KEY",
    "object": "JSON",
}
BODY_HELP = "as JSON, so text needs its own quotes: '\"hello\"'"


def option_flags(names: Iterable[str]) -> Iterator[Argument]:
    """A flag for each of these options of a send. One that is not given is left out of the namespace."""
    for name in names:
        option = OPTIONS[name]
        parse: Callable[[str], object] = time if option.kind == "time" else str
        help = option.help
        if option.kind == "integer":
            parse = whole_or_none if option.nullable else int
            help += f" The default is {option.default}." + (" 'none' is no limit." if option.nullable else "")
        flag = f"--{name.replace('_', '-')}"
        yield argument(flag, type=parse, default=SUPPRESS, metavar=METAVARS[option.kind], help=help)


def job_options(options: Namespace) -> dict[str, Any]:
    """The values of the flags from option_flags()."""
    given = {name: value for name, value in vars(options).items() if name in OPTIONS}
    objects = (name for name in given if OPTIONS[name].kind == "object")
    return given | {name: bodies.decode(given[name], name) for name in objects}


@commands.add(
    "send",
    *QUEUE,
    argument("body", nargs="?", help=BODY_HELP),
    argument("--file", metavar="PATH", help="JSON Lines, one body to a line; - is standard input"),
    ENCODING,
    *option_flags(OPTIONS),
)
def send(console: Console, options: Namespace) -> None:
    """Send one job and print its id, or send a file of jobs.

    A file is sent whole or not at all.
    """
    if (options.body is None) == (options.file is None):
        raise InvalidArgument("Give either a body or --file.")
    given = job_options(options)
    if options.file is not None:
        return _send_file(console, options, given)
    sent = queue_of(options).send(bodies.decode(options.body), **given)
    if sent.duplicate and not console.json:
        debounced = "The waiting job with that key now has this body."
        console.note(
            debounced if "debounce_key" in given else "Nothing was sent: this job already has that key."
        )
    return console.result(as_dict(sent), sent.id)


def _send_file(console: Console, options: Namespace, given: dict[str, Any]) -> None:
    if any(OPTIONS[name].group == "duplicates" for name in given):
        raise InvalidArgument("One key for a whole file would drop every line but the first.")
    queue = queue_of(options)
    queue.to_row(Message(None, **given))  # So that a bad option is not blamed on a line.

    def to_job(body: Any) -> tuple[Queue, Row]:
        if exports.is_exported(body):
            raise InvalidArgument("It is an exported job, and not a body. Use `plaxqueue import`.")
        return queue, queue.to_row(Message(body, **given))

    sent, _ = send_file(console, options, to_job)
    console.result({"sent": sent}, f"Sent {counted(sent)}.")


@commands.add(
    "import",
    argument("file", help="JSON Lines, as the admin exports them; - is standard input"),
    ENCODING,
    argument("--queue", help="send every job to this queue (default: its own)"),
    argument("--primitive", help="send every job to this primitive, by name or id (default: its own)"),
    argument(
        "--group", help="the primitive's group (default: default, or without --primitive each job's own)"
    ),
)
def import_(console: Console, options: Namespace) -> None:
    """Send the jobs of an export again, each to its own queue.

    A file is sent whole or not at all.
    """
    # Before the file is read, so that a bad option is not blamed on a line.
    chosen = None if options.primitive is None else primitive_of(options)
    for name in ("queue", "group"):
        if getattr(options, name) is not None:
            scalars.name(getattr(options, name), name)

    @cache
    def find(group: str, name: str, queue: str) -> Queue:
        primitive = chosen or get_primitive(name, group=options.group or group, using=options.database)
        primitive.info()
        return primitive.queue(options.queue or queue)

    def to_job(value: Any) -> tuple[Queue, Row]:
        job = exports.read(value)
        return find(job.group, job.primitive, job.queue), job.row

    sent, duplicates = send_file(console, options, to_job)
    left = f" Left out {duplicates:,}, since another job holds the same key." if duplicates else ""
    console.result({"sent": sent, "duplicates": duplicates}, f"Sent {counted(sent)}.{left}")
