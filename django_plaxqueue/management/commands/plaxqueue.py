import getpass
import os
import sys
from argparse import Namespace
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.utils.connection import ConnectionDoesNotExist

from django_plaxqueue.cli import (
    access,
    actions,
    jobs,
    monitoring,
    primitives,
    queues,
    schedules,
    sending,
    topics,
    workflows,
)
from django_plaxqueue.cli.console import Console, printable
from django_plaxqueue.cli.parsing import subcommands
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.store.statements import acting_as

SUBJECTS = (
    *(subject.commands for subject in (sending, jobs, actions, queues, monitoring)),
    *(subject.commands for subject in (workflows, primitives, topics, schedules)),
    access.tokens,
    access.commands,
)


class Command(BaseCommand):
    help = "Send, inspect and replay jobs, and manage queues and primitives. Each command has its own --help."
    # A health probe runs every few seconds, and an operator must get in whatever else is wrong with the site.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        choices = subcommands(parser)
        for subject in SUBJECTS:
            subject.install(choices)

    def handle(self, *args: Any, **given: Any) -> None:
        options = Namespace(**given)
        console = Console(self.stdout, self.stderr, options.json, options.interactive)
        try:
            with acting_as(f"command {_user()}"):
                options.run(console, options)
            self.stdout.flush()
        except (PlaxQueueError, DatabaseError, ConnectionDoesNotExist, ImproperlyConfigured) as error:
            code, message = _describe(error)
            console.result({"code": code, "message": message})
            raise CommandError(f"{code}: {printable(message)}") from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=130) from None
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. Python would complain as it flushes on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)


def _describe(error: Exception) -> tuple[str, str]:
    if isinstance(error, PlaxQueueError):
        return error.code, str(error)
    if isinstance(error, ConnectionDoesNotExist):
        return InvalidArgument.code, f"{error} --database takes a key of DATABASES."
    # Further lines quote the statement, or a row.
    return PlaxQueueError.code, str(error).partition("\n")[0]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return str(os.getuid())
