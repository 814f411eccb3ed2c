"""Starting real workers, and making sure that they end."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from devtools.programs import ROOT
from tests.settings import merge
from tests.waiting import wait_until
from tests.worker.journal import Journal

# Few apps, since every process of every worker loads them.
APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_plaxqueue"]


class Worker(subprocess.Popen):
    """A `runqueueworker` with a process group of its own."""

    def __init__(self, args, env, log, launcher):
        self.log_path = log
        with log.open("w") as output:
            command = [*launcher, "runqueueworker", "--skip-checks", *map(str, args)]
            super().__init__(command, env=env, stdout=output, stderr=output, start_new_session=True)

    @property
    def log(self):
        return self.log_path.read_text()

    def pids(self):
        return [self.pid, *(child.pid for child in psutil.Process(self.pid).children(recursive=True))]

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def stop(self):
        self.terminate()
        assert self.wait(30) == 0

    def destroy(self):
        # macOS refuses a signal to a group of zombies.
        with suppress(ProcessLookupError, PermissionError):
            self.signal_group(signal.SIGKILL)
        self.wait()


class Fleet:
    """The workers of one test. Their handlers are in the module `handlers`, and write to `journal`."""

    def __init__(self, folder, url, handlers="tests.worker.site.queues", env=os.environ):
        self.folder, self.url, self.handlers, self.base_env = Path(folder), url, handlers, env
        self.journal = Journal(folder)
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self.workers:
            worker.destroy()

    def env(self, url=None, settings=None, patch=None):
        """`patch` gives new values to module attributes, by dotted path, in every process."""
        chosen = {"INSTALLED_APPS": APPS, "PLAXQUEUE": {"IMPORTS": [self.handlers]}}
        merge(chosen, settings or {})
        return {
            **self.base_env,
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "DATABASE_URL": url or self.url,
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(self.folder)]),
            "PYTHONUNBUFFERED": "1",
            # Compiling Django afresh would take most of each process's start.
            "PYTHONDONTWRITEBYTECODE": "",
            "TEST_SETTINGS": json.dumps(chosen),
            "TEST_PATCH": json.dumps(patch or {}),
            "TEST_JOURNAL": str(self.folder),
        }

    def start(self, *args, launcher=(sys.executable, "-m", "django"), **options):
        log = self.folder / f"worker-{len(self.workers)}.log"
        env = self.env(**options) | {"TEST_OWNER": str(os.getpid())}
        self.workers.append(Worker(args, env, log, launcher))
        return self.workers[-1]

    def serve(self, *args, **options):
        """Start a worker, and wait until it has looked for jobs."""
        worker = self.start(*args, **options)
        self.journal.wait_for("polled", group=worker.pid)
        return worker

    def burst(self, *args, **options):
        """Run a worker until nothing is due."""
        worker = self.start("--burst", *args, **options)
        assert worker.wait(90) == 0
        return worker

    def migrate(self):
        command = [sys.executable, "-m", "django", "migrate", "--skip-checks", "--verbosity=0"]
        subprocess.run(command, env=self.env(), check=True)

    def owner(self, entry):
        """The worker in which a journal entry was made."""
        return next(worker for worker in self.workers if worker.pid == entry.group)

    def logs(self):
        return "\n".join(f"--- worker {worker.pid} ---\n{worker.log[-6000:]}" for worker in self.workers)


def wait_gone(pid):
    def gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(gone)
