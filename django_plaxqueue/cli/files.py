"""Sending a file of JSON Lines, whole or not at all: `send --file` and `import` share this."""

import io
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TextIO, TypeAlias

from django.db import reset_queries
from django.db.transaction import atomic

from django_plaxqueue import conf
from django_plaxqueue.cli.console import Console
from django_plaxqueue.cli.parsing import argument
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument, PlaxQueueError
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.values import bodies

#: A file is sent in batches of about this many characters, counting ROW_WEIGHT for each row's other columns.
BATCH_SIZE = 2_000_000
ROW_WEIGHT = 200
#: Room on a line for what an export has beside the body.
OTHER_FIELDS = 100_000

ENCODING = argument("--encoding", default="utf-8", help="the file's encoding (default: %(default)s)")

#: Makes a line's value a job, and says where it goes.
ToJob: TypeAlias = Callable[[Any], tuple[Queue, Row]]


def send_file(console: Console, options: Namespace, to_job: ToJob) -> tuple[int, int]:
    """How many jobs were sent, and how many were duplicates."""
    using, duplicates = write_alias(options.database), 0
    with _open(options.file, options.encoding) as file, console.progress("Sending") as sent, atomic(using):
        for queue, rows in _batches(_jobs(file, to_job)):
            refused = sum(each.duplicate for each in queue.send_rows(rows))
            sent.done += len(rows) - refused
            duplicates += refused
            reset_queries()  # With DEBUG on, Django would keep every batch.
    return sent.done, duplicates


def _batches(jobs: Iterator[tuple[Queue, Row]]) -> Iterator[tuple[Queue, list[Row]]]:
    batches: dict[Queue, list[Row]] = defaultdict(list)
    size = 0
    for queue, row in jobs:
        batches[queue].append(row)
        size += len(row["body"]) + ROW_WEIGHT
        if size > BATCH_SIZE:
            yield from batches.items()
            batches, size = defaultdict(list), 0
    yield from batches.items()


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


def _jobs(file: TextIO, to_job: ToJob) -> Iterator[tuple[Queue, Row]]:
    # Escapes and spaces make a line longer than its body, but not without end.
    longest = 8 * conf.settings().max_body_bytes + OTHER_FIELDS
    number = 0
    try:
        for number, line in enumerate(iter(partial(file.readline, longest), ""), 1):  # noqa: B007
            if len(line) == longest:
                raise BodyTooLarge(f"It has over {longest:,} characters. Put each job on a line of its own.")
            line.encode()
            if text := line.lstrip("\ufeff").strip():
                yield to_job(bodies.decode(text, "line"))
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
