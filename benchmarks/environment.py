"""The virtual environment that holds the peers, apart from the package's own."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from devtools.programs import cache_directory, fetch, locked

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def find_python():
    """The newest Python that the peers support."""
    for minor in (14, 13, 12):
        name = f"python3.{minor}"
        for path in (*Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/{name}"), shutil.which(name)):
            # A pyenv shim is on the PATH even when it cannot run.
            if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
                return path
    return fetch("python", "3.13") / "python"


def enter():
    """Build the environment if need be, and run this command again inside it."""
    digest = hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:8]
    directory = cache_directory() / f"benchmarks-{digest}"
    if Path(sys.prefix) == directory:
        return
    python = directory / "bin" / "python"
    with locked(directory.with_suffix(".lock")):
        if not (directory / "complete").exists():
            print(f"Installing the peers into {directory}", file=sys.stderr)
            subprocess.run([find_python(), "-m", "venv", "--clear", directory], check=True)
            subprocess.run([python, "-m", "pip", "install", "-qq", "-r", REQUIREMENTS], check=True)
            (directory / "complete").touch()
    os.execv(python, [python, "-m", "benchmarks", *sys.argv[1:]])
