"""All that a subcommand prints or asks. Results go to standard output, and the rest to standard error."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.core.management.base import CommandError, OutputWrapper
from django.utils import timezone

from django_plaxqueue.values.records import Page

#: The most characters that a table shows of one value.
CELL_WIDTH = 100


def printable(text: str) -> str:
    """Text on one line, with control characters escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_dict(record: Any) -> dict[str, Any]:
    """The fields of a dataclass, a named tuple or a mapping."""
    if is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in fields(record)}
    return dict(record._asdict() if isinstance(record, tuple) else record)  # type: ignore[attr-defined]


def as_json(value: object, *, only_ascii: bool = False) -> str:
    return json.dumps(value, ensure_ascii=only_ascii, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, UUID) else as_dict(value)


def as_text(value: object) -> str:
    """A value as a person would like to read it."""
    match value:
        case None | []:
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{timezone.localtime(value) if value.tzinfo else value:%Y-%m-%d %H:%M:%S}"
        case list() | tuple():
            return ",".join(map(as_text, value))
    return printable(as_json(value) if isinstance(value, dict) else str(value))


def counted(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(slots=True)
class Progress:
    done: int = 0


@dataclass(frozen=True, slots=True)
class Console:
    stdout: OutputWrapper
    stderr: OutputWrapper
    json: bool
    interactive: bool

    def result(self, data: object, *lines: object) -> None:
        """Print `data` for a script, or else `lines` for a person."""
        if self.json:
            self.stdout.write(as_json(data, only_ascii=True))
        else:
            for line in lines:
                self.stdout.write(printable(str(line)))

    def note(self, text: str, ending: str = "\n") -> None:
        self.stderr.write(printable(text), style_func=str, ending=ending)
        self.stderr.flush()

    def table(self, records: Iterable[Any], columns: str, empty: str) -> None:
        """Print every field of the records for a script, or the named columns for a person."""
        rows = [as_dict(record) for record in records]
        self.result(rows, *(_aligned(rows, columns.split()) if rows else [empty]))

    def page(self, page: Page[Any], rows: Iterable[Any], columns: str, empty: str) -> None:
        """Print a page for a script, or `rows`, which were made of it, for a person."""
        if self.json:
            self.result(page)
        else:
            self.table(rows, columns, empty)
            if page.next:
                self.note(f"There are more: add --after={page.next}")

    def details(self, data: object, shown: Mapping[str, Any] | None = None) -> None:
        """Print one record, a field to a line."""
        shown = shown or as_dict(data)
        width = max(map(len, shown))
        self.result(data, *(f"{name:{width}}  {as_text(value)}" for name, value in shown.items()))

    def confirm(self, warning: str) -> None:
        """Return only if the user agrees, or has done so with --noinput."""
        if not self.interactive:
            return
        self.note(f"{warning} Type 'yes' to go on: ", ending="")
        try:
            answer = input()
        except EOFError:
            self.note("")
            raise CommandError("Nothing was changed: nobody answered. In a script, pass --noinput.") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was changed.")

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Progress]:
        """On a terminal, keep one line up to date with the time taken and with what is added to `done`."""
        progress, started, finished = Progress(), time.monotonic(), threading.Event()

        def draw(line: str) -> None:
            self.stderr.write(f"\r\x1b[K{line}", style_func=str, ending="")
            self.stderr.flush()

        def keep_drawing() -> None:
            while True:
                count = f" {progress.done:,}" if progress.done or total else ""
                of = f" of {total:,}" if total else ""
                draw(f"{label}{count}{of} ({time.monotonic() - started:.0f}s)")
                if finished.wait(0.2):
                    return draw("")

        if not self.stderr.isatty():
            yield progress
            return
        # A thread draws, since the work may be one long statement.
        thread = threading.Thread(target=keep_drawing, daemon=True)
        thread.start()
        try:
            yield progress
        finally:
            finished.set()
            thread.join()


def _aligned(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Iterator[str]:
    columns = []
    for name in names:
        cells = [name.upper().replace("_", " "), *(as_text(row[name]) for row in rows)]
        if name != "message":  # A message that is cut short helps nobody.
            cells = [cell if len(cell) <= CELL_WIDTH else f"{cell[: CELL_WIDTH - 3]}..." for cell in cells]
        pad = str.rjust if any(type(row[name]) is int for row in rows) else str.ljust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
