"""Declaring subcommands, and the arguments that they share."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias
from uuid import UUID

from django.core.management.base import CommandParser

from django_plaxqueue.cli.console import Console
from django_plaxqueue.client.primitive import Primitive, get_primitive, list_primitives
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument, NotFound

Argument: TypeAlias = Callable[[ArgumentParser], object]
Run: TypeAlias = Callable[[Console, Namespace], None]


def argument(*names: str, **options: Any) -> Argument:
    return lambda parser: parser.add_argument(*names, **options)


GROUP = argument("--group", help="the primitive's group (default: default)")
ONLY_GROUP = argument("--group", help="only this group (default: all)")
ONLY_PRIMITIVE = argument("--primitive", help="only this primitive, by name or id (default: all)")
PRIMITIVE = (argument("--primitive", help="a primitive's name or id (default: default)"), GROUP)
QUEUE = (argument("queue", help="the queue's name"), *PRIMITIVE)
ONLY_TENANT = argument("--tenant", help="only this tenant's jobs")
PAGING = (
    argument("--limit", type=int, default=50, metavar="N", help="how many to list, up to 1000 (default: 50)"),
    argument("--after", metavar="CURSOR", help="go on from where the last page ended"),
)

_EVERYWHERE = (
    argument("--json", action="store_true", help="print JSON, for a script"),
    argument("--database", metavar="ALIAS", help="a database alias (default: the router's choice)"),
    # Django's own options, which argparse would otherwise accept only before the subcommand.
    *(argument(*n, default=SUPPRESS, help=SUPPRESS) for n in (["--settings"], ["--pythonpath"])),
    argument("-v", "--verbosity", type=int, default=SUPPRESS, help=SUPPRESS),
    *(
        argument(name, action="store_true", default=SUPPRESS, help=SUPPRESS)
        for name in ("--traceback", "--no-color", "--force-color")
    ),
)


class Parser(CommandParser):
    """Takes options and arguments in any order. argparse alone refuses `send mail --delay 5m BODY`."""

    intermixed = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.intermixed:
            return super().parse_known_args(args, namespace)
        self.intermixed = False  # Some versions of Python call back here.
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self.intermixed = True


class Commands:
    """The subcommands of one subject. With a `word`, they follow it: `plaxqueue WORD NAME`."""

    def __init__(self, word: str | None = None, help: str | None = None) -> None:
        self.word, self.help = word, help
        self.declared: list[tuple[str, Run, Iterable[Argument], bool]] = []

    def add(self, name: str, *arguments: Argument, asks: bool = False) -> Callable[[Run], Run]:
        """Declare a subcommand. Its docstring is its help, and the first line is the summary."""

        def declare(run: Run) -> Run:
            self.declared.append((name, run, arguments, asks))
            return run

        return declare

    def install(self, choices: Any) -> None:
        if self.word:
            choices = subcommands(choices.add_parser(self.word, help=self.help, description=self.help))
        for name, run, arguments, asks in self.declared:
            about = run.__doc__ or ""
            parser = choices.add_parser(name, help=about.partition("\n")[0], description=about)
            _keep_errors_short(parser)
            parser.intermixed = True
            parser.set_defaults(run=run)
            for add in (*arguments, *_EVERYWHERE):
                add(parser)
            help = "do not ask first" if asks else SUPPRESS
            parser.add_argument(
                "--noinput", "--no-input", action="store_false", dest="interactive", help=help
            )


def subcommands(parser: ArgumentParser) -> Any:
    _keep_errors_short(parser)
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True, parser_class=Parser)


def _keep_errors_short(parser: ArgumentParser) -> None:
    # argparse calls this before each error message. --help does not use it.
    parser.print_usage = lambda file=None: None  # type: ignore[method-assign]


def primitive_of(options: Namespace) -> Primitive:
    """The primitive that the options name, which exists. The text is tried as a name first, then as an id."""
    primitive = get_primitive(options.primitive, group=options.group, using=options.database)
    try:
        found = primitive.info()
    except NotFound:
        with suppress(InvalidArgument, NotFound):
            by_id = get_primitive(id=options.primitive or "", using=options.database)
            if options.group in (None, by_id.group):
                return by_id
        raise
    # By id from here on: what the user confirms is what is changed, even if the name is taken over.
    return get_primitive(id=found.id, using=options.database)


def queue_of(options: Namespace) -> Queue:
    return primitive_of(options).queue(options.queue)


def full_names(options: Namespace) -> dict[UUID | None, str]:
    return {primitive.id: primitive.full_name for primitive in list_primitives(using=options.database)}
