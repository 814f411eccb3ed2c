"""Settings with our backend, and real workers that use them."""

import json
import subprocess
import sys

import pytest

BACKEND = "django_plaxqueue.backend.PlaxQueueBackend"
TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": []}}


def run_in_site(code, site_env):
    """Run Python code in a new process that has our backend."""
    env = site_env | {"TEST_SETTINGS": json.dumps({"TASKS": TASKS})}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)


@pytest.fixture
def start_worker(site_env):
    """Start runqueueworker with some modules imported. Those still up at the end are stopped."""
    started = []

    def start(*flags, imports=(), **env):
        env["TEST_SETTINGS"] = json.dumps({"TASKS": TASKS, "PLAXQUEUE": {"IMPORTS": imports}})
        command = [sys.executable, "-m", "django", "runqueueworker", *flags]
        started.append(subprocess.Popen(command, env=site_env | env))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
    for process in started:
        try:
            process.wait(40)
        finally:
            process.kill()
