import subprocess
import sys

import psutil

from devtools.programs import ROOT


def run(*command, cwd=ROOT, env=None):
    """Run a command that must succeed, and return what it printed."""
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def manage(*args, env):
    return run(sys.executable, "manage.py", *args, env=env)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
