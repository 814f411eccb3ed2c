import re
import signal
import threading
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import InternalError, OperationalError, ProgrammingError, connections
from django.utils import autoreload

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.store.db.database import connection_for, write_alias
from django_plaxqueue.store.jobs import due
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.worker.handlers import lease_seconds
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.routes import EVERY, Routes
from django_plaxqueue.worker.supervisor import CannotStart, Supervisor


def checked(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Have argparse show the reason for a bad value."""

    def argument(text: str) -> Any:
        try:
            return parse(text)
        except InvalidArgument as error:
            raise ArgumentTypeError(error) from None

    return argument


def count(most: int) -> Callable[[str], Any]:
    return checked(lambda text: scalars.whole(int(text) if text.isdecimal() else text, "it", 1, most))


def size(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([KMG])i?B?)?", text.strip(), re.IGNORECASE)):
        raise ArgumentTypeError(f"{text!r} is not a size, such as 500MB or 2GB.")
    return int(float(match[1]) * 1024 ** " KMG".index((match[2] or "M").upper()))


class Command(BaseCommand):
    help = (
        "Run jobs and tasks until stopped. SIGTERM or Ctrl-C lets running jobs finish; a second one does not."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("queues", nargs="*", metavar="QUEUE", help="By default, all that have a handler or a task.")
        add("--processes", type=count(1000), help="Processes that run jobs. Default: 1.")
        add("--concurrency", type=count(10_000), help="Jobs at once in each process. Default: 4.")
        add(
            "--lease",
            type=checked(lease_seconds),
            help="How soon the jobs of a killed worker run again. Default: 30s.",
        )
        add("--burst", action="store_true", help="Exit when nothing is due.")
        add(
            "--grace",
            type=checked(lambda text: durations.with_unit(text, "it")),
            help="How long running jobs get to finish after SIGTERM. Default: 25s.",
        )
        add("--max-jobs", type=count(scalars.MAX_INT), help="Replace a process after this many jobs.")
        add("--max-memory", type=size, help="Replace a process that has grown past this, such as 500MB.")
        add("--reload", action="store_true", help="Restart when the code changes. For development.")
        add("--primitive", help="The name or id of the primitive to serve.")
        add("--group", help=f"Its group. Alone: every primitive of the group. '{EVERY}' is every group.")
        add("--database", choices=tuple(connections), help="The alias of the queues' database.")

    def handle(self, *args: Any, **given: Any) -> None:
        chosen = {
            field.name: given[field.name] for field in fields(Options) if given.get(field.name) is not None
        }
        chosen["queues"] = tuple(given["queues"])
        options = Options(using=write_alias(given["database"]), **chosen)
        options.set_up_logging()
        if given["reload"] and options.burst:
            raise CommandError("--reload never exits, so it cannot go with --burst.")
        try:
            if given["reload"]:
                self.run_reloading(options)
            else:
                self.run(self.supervisor(options))
        except (PlaxQueueError, ImproperlyConfigured, CannotStart) as error:
            raise CommandError(error) from error

    def supervisor(self, options: Options) -> Supervisor:
        """Refuse what can never work. A database that is down is waited for, unless with --burst."""
        for name in options.queues:
            scalars.name(name, "queue")
        if options.group not in (None, EVERY):
            scalars.name(options.group, "group")
        routes = options.routes()
        routes.require_work()
        connection = connection_for(options.using)
        try:
            options = with_primitive(options, routes)
            due.lanes(options.using, 0)
        except (OperationalError, InternalError) as error:
            if options.burst:
                raise CommandError(f"The database cannot be used: {error}") from None
        except ProgrammingError as error:
            cause = str(error).partition("\n")[0]
            raise CommandError(f"The queue's tables cannot be read ({cause}). Run migrate first.") from None
        finally:
            connection.close()
            connection.close_pool()
        return Supervisor(options, options.routes())

    def run(self, supervisor: Supervisor) -> None:
        numbers = (
            (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {number: signal.signal(number, supervisor.stop) for number in numbers}
        try:
            supervisor.run()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run_reloading(self, options: Options) -> None:
        started: list[tuple[Supervisor, threading.Thread]] = []

        def run() -> None:
            started.append((self.supervisor(options), threading.current_thread()))
            started[0][0].run()

        try:
            autoreload.run_with_reloader(run)
        finally:
            for supervisor, thread in started:
                supervisor.stop()
                thread.join()


def with_primitive(options: Options, routes: Routes) -> Options:
    """Check that the primitive is there, and name one that was given by id."""
    if options.primitive is None:
        return options
    with suppress(ValueError):
        if place := routes.place(UUID(options.primitive)):
            return replace(options, group=place.group, primitive=place.name)
    if routes.group is not None:
        Locator(options.using, None, routes.group, scalars.name(options.primitive, "primitive")).resolve()
    return options
