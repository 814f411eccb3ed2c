"""plaxqueue send"""

import io
import sys
from argparse import SUPPRESS, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any, TextIO

from django.db import reset_queries
from django.db.transaction import atomic

from django_plaxqueue import conf
from django_plaxqueue.cli.console import Console, as_dict, counted
from django_plaxqueue.cli.parsing import QUEUE, Argument, Commands, argument, queue_of
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument, PlaxQueueError
from django_plaxqueue.store.jobs.insert import Row
from django_plaxqueue.values import bodies
from django_plaxqueue.values.messages import OPTIONS, Message

commands = Commands()

#: A file is sent in batches of about this many characters, counting ROW_WEIGHT for each row's other columns.
BATCH_SIZE = 2_000_000
ROW_WEIGHT = 200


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
    argument("--encoding", default="utf-8", help="the file's encoding (default: %(default)s)"),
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
    using, _ = queue.locator.resolve()
    with _open(options.file, options.encoding) as file, console.progress("Sending") as sent, atomic(using):
        batch: list[Row] = []
        size = 0
        for row in _rows(file, queue, given):
            batch.append(row)
            size += len(row["body"]) + ROW_WEIGHT
            if size > BATCH_SIZE:
                sent.done += len(queue.send_rows(batch))
                batch, size = [], 0
                reset_queries()  # With DEBUG on, Django would keep every batch.
        sent.done += len(queue.send_rows(batch))
    console.result({"sent": sent.done}, f"Sent {counted(sent.done)}.")


def _open(path: str, encoding: str) -> AbstractContextManager[TextIO]:
    # Bytes that do not decode come through as surrogates, so that their line can be named.
    try:
        if path != "-":
            return open(path, encoding=encoding, errors="surrogateescape")
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding=encoding, errors="surrogateescape", newline=None)
    except LookupError:
        raise InvalidArgument(f"{encoding!r} is not a text encoding.") from None
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    return nullcontext(sys.stdin)


def _rows(file: TextIO, queue: Queue, given: dict[str, Any]) -> Iterator[Row]:
    # Escapes and spaces make a line longer than its body, but not without end.
    longest = 8 * conf.settings().max_body_bytes + 1000
    number = 0
    try:
        for number, line in enumerate(iter(partial(file.readline, longest), ""), 1):  # noqa: B007
            if len(line) == longest:
                raise BodyTooLarge(f"It has over {longest:,} characters. Put each body on a line of its own.")
            line.encode()
            if text := line.lstrip("\ufeff").strip():
                yield queue.to_row(Message(bodies.decode(text), **given))
    except UnicodeError:
        raise InvalidArgument(
            f"Line {number or 1} is not {file.encoding} text, so nothing was sent. "
            "Name the file's encoding, as in --encoding utf-16 or --encoding cp1252."
        ) from None
    except PlaxQueueError as error:
        cause = str(error).replace("line 1 column", "column")
        if "not valid JSON" in cause:
            cause += " Each line must be one whole JSON value."
        raise type(error)(f"Line {number} is refused, so nothing was sent. {cause}") from None
