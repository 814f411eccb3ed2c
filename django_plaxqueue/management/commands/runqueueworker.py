import os
import re
import signal
import threading
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import InternalError, OperationalError, ProgrammingError, connections

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.errors import InvalidArgument, NotMigrated, PlaxQueueError
from django_plaxqueue.store.db import migrated
from django_plaxqueue.store.db.database import connection_for, write_alias
from django_plaxqueue.store.jobs import due
from django_plaxqueue.values import durations, queue_patterns, scalars
from django_plaxqueue.worker import launch, middleware, reloader
from django_plaxqueue.worker.handlers import lease_seconds
from django_plaxqueue.worker.launch import Launcher
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.routes import EVERY, Routes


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
        add(
            "queues",
            nargs="*",
            metavar="QUEUE",
            help="Names, or patterns such as 'hooks-*'. By default, all that have a handler or a task.",
        )
        add(
            "--exclude",
            action="append",
            default=[],
            metavar="QUEUE",
            help="Leave out a queue or a pattern. Repeat it for more.",
        )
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
            type=checked(lambda text: durations.seconds(text, "it")),
            help="How long running jobs get to finish after SIGTERM. Default: 25s.",
        )
        add("--max-jobs", type=count(scalars.MAX_INT), help="Replace a process after this many jobs.")
        add("--max-memory", type=size, help="Replace a process that has grown past this, such as 500MB.")
        add("--reload", action="store_true", help="Restart when the code changes. For development.")
        add("--primitive", help="The name or id of the primitive to serve.")
        add("--group", help=f"Its group. Alone: every primitive of the group. '{EVERY}' is every group.")
        add("--database", choices=tuple(connections), help="The alias of the queues' database.")

    def execute(self, *args: Any, **given: Any) -> Any:
        if launch.was_launched():
            return launch.serve()
        # With --reload the checks run in each new worker, so that a mistake does not end the reloader.
        self.checks_wanted = not given.get("skip_checks")
        return super().execute(*args, **given | {"skip_checks": given["reload"] or not self.checks_wanted})

    def handle(self, *args: Any, **given: Any) -> None:
        if os.name != "posix":
            raise CommandError("The worker needs a POSIX system. Elsewhere, drain() runs jobs.")
        chosen = {
            field.name: given[field.name] for field in fields(Options) if given.get(field.name) is not None
        }
        try:
            excluded = [queue_patterns.EXCLUDE + queue_patterns.check(each) for each in given["exclude"]]
            chosen["queues"] = (*map(queue_patterns.check, given["queues"]), *excluded)
        except InvalidArgument as error:
            raise CommandError(error) from None
        options = Options(write_alias(given["database"]), Launcher.like_this_process(), **chosen)
        options.set_up_logging()
        if given["reload"] and options.burst:
            raise CommandError("--reload never exits, so it cannot go with --burst.")
        if given["reload"]:
            with suppress(KeyboardInterrupt), on_stop_signals(signal.default_int_handler):
                reloader.run(options, partial(run_reloaded, check=self.checks_wanted))
        else:
            run(options)


def run(options: Options) -> None:
    # Here, since it imports what only POSIX has, and `manage.py help` should work anywhere.
    from django_plaxqueue.worker.supervisor import CannotStart, Supervisor

    try:
        options = checked_options(options)
        supervisor = Supervisor(options, options.routes())
        with on_stop_signals(supervisor.stop):
            supervisor.run()
    except (PlaxQueueError, ImproperlyConfigured, CannotStart) as error:
        raise CommandError(error) from error


def run_reloaded(channel: object, options: Options, *, check: bool) -> None:
    options.set_up_logging()
    reloader.report_modules(options)
    if check:
        Command().check()
    run(options)


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def checked_options(options: Options) -> Options:
    """Refuse what can never work. A database that is down is waited for, unless with --burst."""
    connection = connection_for(options.using)
    if connection.in_atomic_block:
        raise CommandError(
            "A worker cannot see the jobs of an open transaction, such as a TestCase's: call drain() instead."
        )
    if options.group not in (None, EVERY):
        scalars.name(options.group, "group")
    routes = options.routes()
    routes.require_work()
    try:
        with middleware.untraced():
            migrated.require(options.using)
            options = with_primitive(options, routes)
            due.next_work(options.using, 0)
    except (OperationalError, InternalError) as error:
        if options.burst:
            raise CommandError(f"The database cannot be used: {error}") from None
    except NotMigrated:
        raise
    except ProgrammingError as error:  # Such as a missing grant.
        cause = str(error).partition("\n")[0]
        raise CommandError(f"The queues' tables cannot be used: {cause}") from None
    finally:
        connection.close()
        connection.close_pool()
    return options


def with_primitive(options: Options, routes: Routes) -> Options:
    """Check that the primitive is there, and name one that was given by id."""
    if options.primitive is None:
        return options
    with suppress(ValueError):
        if found := routes.look_up(UUID(options.primitive)):
            return replace(options, group=found.group, primitive=found.name)
    if routes.group is not None:
        Locator(options.using, None, routes.group, scalars.name(options.primitive, "primitive")).resolve()
    return options
