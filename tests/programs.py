import os
import shutil

import pytest


def require(name):
    """Return the path of a program. Without it the test is skipped, or fails where CI=true."""
    # Debian puts pgbouncer in /usr/sbin, which only root has on its PATH.
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"This test needs {name} on PATH (on Debian: apt-get install {name}).")
