"""Starting a worker's further processes in the way that its own command was started.

A site's manage.py may prepare before Django starts, so each process runs that script again. A variable
in the environment then has `runqueueworker` call a given function in place of starting a worker.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self

from django.core.management import get_commands
from django.db import connections

COMMAND = "runqueueworker"
_CHANNEL = "PLAXQUEUE_CHANNEL"


@dataclass(frozen=True, slots=True)
class Launcher:
    arguments: tuple[str, ...]
    directory: str
    environment: dict[str, str]
    #: For each alias. A test run renames the databases, and the settings do not say so.
    database_names: dict[str, Any]

    @classmethod
    def like_this_process(cls) -> Self:
        names = {alias: entry["NAME"] for alias, entry in connections.settings.items()}
        if arguments := _own_command_line():
            return cls(arguments, _first_directory(), dict(os.environ), names)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        return cls(("-m", "django", COMMAND), os.getcwd(), environment, names)

    def start(
        self, function: Callable[..., None], *args: Any, descriptors: Sequence[int] = (), **options: Any
    ) -> "tuple[subprocess.Popen[bytes], Connection]":
        """Start a process that calls function(channel, *args). Return it, and the channel's other end."""
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, *self.arguments],
                cwd=self.directory,
                env=self.environment | {_CHANNEL: str(theirs.fileno())},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *descriptors],
                **options,
            )
            ours.send((self.database_names, descriptors, function, args))
        return process, ours


def was_launched() -> bool:
    return _CHANNEL in os.environ


def serve() -> None:
    """In a process that Launcher.start() began: call its function."""
    channel = Connection(int(os.environ.pop(_CHANNEL)))
    database_names, descriptors, function, args = channel.recv()
    for descriptor in (channel.fileno(), *descriptors):
        os.set_inheritable(descriptor, False)
    connections.close_all()
    for alias, name in database_names.items():
        connections.settings[alias]["NAME"] = name
    function(channel, *args)


def kill_tree(pid: int) -> None:
    """Kill a process and all its descendants, those in other process groups too."""
    import psutil  # Here, since few processes ever need it.

    try:
        root = psutil.Process(pid)
        root.suspend()  # So that it starts no more.
        processes = [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _first_directory() -> str:
    """Where this process started, in case its script has changed directory since."""
    # Python makes a script's path absolute by putting that directory in front of it.
    script, given = getattr(sys.modules["__main__"], "__file__", None) or "", os.sep + sys.argv[0]
    return script.removesuffix(given) or os.sep if script.endswith(given) else os.getcwd()


def _own_command_line() -> tuple[str, ...]:
    """The interpreter's arguments that run our command, if this process is running a management command."""
    arguments = sys.orig_argv[1:]
    if COMMAND in sys.argv[1:2] and COMMAND in arguments:
        return tuple(arguments)
    # Another command has used call_command().
    if Path(sys.argv[0]).name == "manage.py" and (found := [a for a in arguments if a in get_commands()]):
        return (*arguments[: arguments.index(found[0])], COMMAND)
    return ()
