"""Running the code blocks of the released docs, in the released example site, on the checkout's package."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from devtools.postgres import free_port
from devtools.programs import ROOT
from tests.project.commands import run
from tests.project.conftest import example_environment, new_database
from tests.project.pages import blocks
from tests.upgrade import release
from tests.waiting import wait_until
from tests.worker.harness import Worker

MANAGE = (sys.executable, "manage.py")
#: The lines of a shell block that use the package. The others install it or set Django up.
OURS = re.compile(r"manage\.py plaxqueue |^curl |^[A-Z]+=|^# ")
SETTING = re.compile(r"^(PLAXQUEUE|TASKS) =", re.MULTILINE)
#: In a shell block, a unit file or a container's definition.
WORKER = re.compile(r"manage\.py\W+runqueueworker([\w -]*)")


class ReleasedDocs:
    def __init__(self, server, folder):
        self.server = server
        self.folder = release.extract(folder, "README.md", "docs", "example_project", "manage.py")
        self.pages = sorted(self.folder.rglob("*.md"))

    def check(self, pages):
        """Return how many examples were run, and the error of each that failed."""
        with new_database(self.server) as url, ThreadPoolExecutor(2) as pool:
            run(*MANAGE, "migrate", cwd=self.folder, env=self.env(url))
            examples = dict(self.examples(pages))
            errors = pool.map(partial(self.attempt, conninfo_to_dict(url)["dbname"]), examples.values())
            outcomes = list(zip(examples, errors, strict=True))
        return len(outcomes), [f"{name}: {error}" for name, error in outcomes if error]

    def examples(self, pages):
        """The name of each example, and a function that runs it in an environment."""
        for page in pages:
            found = blocks(page)
            if any(block.runnable for block in found):
                yield f"Python in {page.name}", partial(self.python, page)
            lines = [line for block in found for line in commands(block) if OURS.search(line)]
            if lines:
                yield f"commands in {page.name}", partial(self.shell, lines)
            for block in found:
                if block.language == "python" and SETTING.search(block.code):
                    yield f"settings in {page.name}", partial(self.settings, block.code)
                if block.language == "json":
                    yield f"MCP in {page.name}", partial(self.mcp, block.code)
                for options in WORKER.findall(block.code):
                    yield f"runqueueworker {options.strip()}", partial(self.worker, options.split())

    def env(self, url):
        return example_environment(url) | {
            "PYTHONPATH": os.pathsep.join([str(self.folder), str(ROOT)]),
            "PYTHONDONTWRITEBYTECODE": "",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "no_proxy": "*",
        }

    def attempt(self, template, example):
        with new_database(self.server, template) as url:
            try:
                example(self.env(url))
            except AssertionError as error:
                return str(error)[-2000:] or "It failed."
        return None

    def python(self, page, env):
        run(sys.executable, "-m", "tests.project.pages", page, cwd=self.folder, env=env)

    def settings(self, code, env):
        exec(code, names := {})
        del names["__builtins__"]
        env |= {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_SETTINGS": json.dumps(names)}
        run(*MANAGE, "check", "--fail-level=WARNING", cwd=self.folder, env=env)

    def shell(self, lines, env):
        """A comment shows the output. Fields may have been added to it."""
        (self.folder / "jobs.jsonl").write_text('{"user": 8}\n')
        script = "\n".join(lines).replace("jq -c '.[]' users.json", "cat jobs.jsonl")
        with self.web_server(env) as port:
            script = script.replace("127.0.0.1:8000", f"127.0.0.1:{port}")
            output = run("bash", "-e", "-o", "pipefail", "-c", script, cwd=self.folder, env=env)
        shown = [part for line in lines if line[0] == "#" for part in re.findall(r'[\w"][\w":= ]*', line[2:])]
        assert re.search(".*?".join(map(re.escape, shown)), output, re.DOTALL), output

    @contextmanager
    def web_server(self, env):
        port = free_port()
        command = [*MANAGE, "runserver", "--noreload", f"127.0.0.1:{port}"]
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=self.folder, env=env, **silent) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield port
            finally:
                process.kill()

    def mcp(self, configuration, env):
        [entry] = json.loads(configuration)["mcpServers"].values()
        command = f"python manage.py {shlex.join(entry['args'][1:])} < /dev/null"
        run("bash", "-c", command, cwd=self.folder, env=env)

    def worker(self, options, env):
        """It starts, passes the health check of the docs' containers, and stops."""
        launcher = (sys.executable, self.folder / "manage.py")
        worker = Worker(options, env, self.folder / f"worker{''.join(options)}.log", launcher)
        try:
            wait_until(lambda: "started" in worker.log or worker.poll() is not None)
            assert worker.poll() is None, worker.log
            probe = [*launcher, "plaxqueue", "health", "--worker"]
            wait_until(lambda: subprocess.run(probe, env=env, capture_output=True).returncode == 0)
            worker.stop()
        finally:
            worker.destroy()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def commands(block):
    """The lines of a shell script, or those that are typed in a transcript."""
    if block.language == "console":
        return re.findall(r"^\$ (.*)", block.code, re.MULTILINE)
    return block.code.splitlines() if block.language == "sh" else []
