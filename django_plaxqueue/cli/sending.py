"""plaxqueue send"""

import io
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any, TextIO

from django.db import reset_queries
from django.db.transaction import atomic

from django_plaxqueue import conf
from django_plaxqueue.cli.console import Console, as_dict, counted
from django_plaxqueue.cli.parsing import QUEUE, Commands, argument, queue_of
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument, PlaxQueueError
from django_plaxqueue.store.jobs.insert import Row
from django_plaxqueue.values import bodies
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS, Message

commands = Commands()

#: A file is sent in batches of about this many characters, counting each row's own weight too.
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


#: The options of a send that a publish has too.
JOB_OPTIONS = (
    argument("--delay", metavar="DURATION", help="hide it for this long, such as 5m"),
    argument("--priority", type=int, default=0, metavar="N", help="-100 to 100; higher goes first"),
    argument(
        "--max-attempts",
        type=whole_or_none,
        default=DEFAULT_MAX_ATTEMPTS,
        metavar="N",
        help="or 'none' for no limit (default: %(default)s)",
    ),
    argument("--meta", metavar="JSON", help="an object that travels beside the body"),
)
BODY_HELP = "as JSON, so text needs its own quotes: '\"hello\"'"


def job_options(options: Namespace) -> dict[str, Any]:
    meta = None if options.meta is None else bodies.decode(options.meta, "meta")
    return {name: getattr(options, name) for name in ("delay", "priority", "max_attempts")} | {"meta": meta}


@commands.add(
    "send",
    *QUEUE,
    argument("body", nargs="?", help=BODY_HELP),
    argument("--file", metavar="PATH", help="JSON Lines, one body to a line; - is standard input"),
    argument("--encoding", default="utf-8", help="the file's encoding (default: %(default)s)"),
    *JOB_OPTIONS,
    argument("--run-at", type=time, metavar="TIME", help="hide it until then, such as 2030-01-31T09:00Z"),
    argument("--idempotency-key", metavar="KEY", help="do nothing if the queue has a job with this key"),
    argument("--dedupe-key", metavar="KEY", help="do nothing if an unfinished job has this key"),
    argument("--concurrency-key", metavar="KEY", help="jobs that share a key run one at a time"),
)
def send(console: Console, options: Namespace) -> None:
    """Send one job and print its id, or send a file of jobs.

    A file is sent whole or not at all.
    """
    if (options.body is None) == (options.file is None):
        raise InvalidArgument("Give either a body or --file.")
    more = ("run_at", "idempotency_key", "dedupe_key", "concurrency_key")
    given = job_options(options) | {name: getattr(options, name) for name in more}
    if options.file is not None:
        return _send_file(console, options, given)
    sent = queue_of(options).send(bodies.decode(options.body), **given)
    if sent.duplicate and not console.json:
        console.note("Nothing was sent: this job already has that key.")
    return console.result(as_dict(sent), sent.id)


def _send_file(console: Console, options: Namespace, given: dict[str, Any]) -> None:
    if options.idempotency_key is not None or options.dedupe_key is not None:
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
