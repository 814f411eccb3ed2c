"""The released code, taken from git's history, and processes that run either it or the checkout's."""

import json
import os
import subprocess
import sys

from devtools.programs import ROOT
from tests.worker import harness

COMMIT = "79171b1"
NO_HISTORY = f"This needs commit {COMMIT} from git's history. In a shallow clone, run: git fetch --unshallow"
TASKS = {"default": {"BACKEND": "django_plaxqueue.backend.PlaxQueueBackend", "QUEUES": []}}


def has_history():
    return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode == 0


def extract(folder, *paths):
    """Put these paths of the release into a new folder, and return that."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", COMMIT, *paths], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


class Site(harness.Fleet):
    """The processes of `tests.upgrade.site` that import django_plaxqueue from the folder `code`."""

    def __init__(self, folder, url, code):
        folder.mkdir()
        super().__init__(folder, url, "tests.upgrade.site.queues")
        self.code, self.programs = code, []

    def __exit__(self, *error):
        for program in self.programs:
            program.kill()
            program.wait()
        super().__exit__(*error)

    def env(self, settings=None, **options):
        return super().env(settings={"TASKS": TASKS, "ROOT_URLCONF": None} | (settings or {}), **options) | {
            "PYTHONPATH": os.pathsep.join([str(self.code), str(ROOT)]),
            "PYTHONSAFEPATH": "1",  # Or the current folder would come first.
        }

    def begin(self, program, *args, **options):
        """Start a function of `tests.upgrade.site.__main__`. Its sessions have its name."""
        command = [sys.executable, "-m", "tests.upgrade.site", program, json.dumps(args)]
        env = self.env(**options) | {"PGAPPNAME": program}
        self.programs.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        return self.programs[-1]

    def call(self, program, *args, **options):
        return result_of(self.begin(program, *args, **options))


def result_of(process):
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(f"The program {process.args[3]} exited with {process.returncode}.")
    return json.loads(output)
