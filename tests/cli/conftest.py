import io
import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command


class Cli:
    """Runs `manage.py plaxqueue` in this process."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch

    def run(self, line, stdin=b"", stderr=None):
        out, err, error = io.StringIO(), stderr or io.StringIO(), None
        self.monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            call_command("plaxqueue", *shlex.split(line), stdout=out, stderr=err)
        except CommandError as raised:
            error = str(raised)
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), error=error)

    def __call__(self, line, **options):
        """What a command that must succeed prints."""
        result = self.run(line, **options)
        assert result.error is None
        return result.out

    def json(self, line, **options):
        return json.loads(self(f"{line} --json", **options))

    def error(self, line, **options):
        """The one line with which a command fails."""
        [message] = self.run(line, **options).error.splitlines()
        return message


@pytest.fixture
def cli(db, monkeypatch):
    return Cli(monkeypatch)


@pytest.fixture
def start(site_env):
    """Start `manage.py plaxqueue` as a process."""

    def popen(line, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "django", "plaxqueue", *shlex.split(line)]
        return subprocess.Popen(command, **{"env": site_env, "text": True, **pipes, **options})

    return popen
