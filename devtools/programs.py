"""Find PostgreSQL's programs, and fetch from conda-forge what the machine does not have.

    python -m devtools.programs PACKAGE VERSION

fetches a package and prints its folder of programs.
"""

import fcntl
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
OLDEST_POSTGRES = 14
NEWEST_POSTGRES = 18


def as_server_user() -> dict[str, Any]:
    """Arguments for `subprocess` that drop root's rights, which PostgreSQL refuses to run with."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/"}


def cache_directory() -> Path:
    """Where downloads and the example's data stay. Root's home would be closed to the server."""
    if os.geteuid() == 0:
        base = Path("/var/cache")
    else:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = base / "django-plaxqueue"
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o755)
    return directory


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Let one process at a time run the block."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def fetch(package: str, version: str) -> Path:
    """Install a conda-forge package into the cache, once, and return its folder of programs."""
    prefix = cache_directory() / f"{package}-{version}"
    with locked(prefix.with_name(f"{prefix.name}.lock")):
        if not (prefix / "complete").exists():
            print(f"Fetching {package} {version} from conda-forge into {prefix}", file=sys.stderr)
            # In a process of its own: rattler's threads would stay behind in a caller that forks.
            command = [sys.executable, "-m", "devtools.conda", f"{package} {version}.*", str(prefix)]
            subprocess.run(command, check=True, cwd=ROOT, umask=0o022)
            (prefix / "complete").touch()
    return prefix / "bin"


def _installed_postgres() -> Iterator[tuple[int, Path]]:
    """The major version and folder of each installed server that its user may run."""
    candidates = sorted(Path("/usr").glob("lib/postgresql/*/bin/pg_ctl"), reverse=True)
    if on_path := shutil.which("pg_ctl"):
        candidates.insert(0, Path(on_path).resolve())
    for pg_ctl in candidates:
        try:
            banner = subprocess.check_output([pg_ctl.with_name("postgres"), "-V"], **as_server_user())
        except (OSError, subprocess.CalledProcessError):
            continue
        yield int(re.findall(rb"\d+", banner)[0]), pg_ctl.parent


@cache
def postgres_bin(version: str | None = None) -> Path:
    """The folder of `initdb`, `pg_ctl` and the rest, for a major version or for any that is supported."""
    if version and not (version.isdecimal() and int(version) >= OLDEST_POSTGRES):
        raise ValueError(f"PG_VERSION must be a major version, {OLDEST_POSTGRES} or later, not {version!r}.")
    for major, directory in _installed_postgres():
        suitable = major == int(version) if version else major >= OLDEST_POSTGRES
        if suitable:
            return directory
    return fetch("postgresql", version or str(NEWEST_POSTGRES))


if __name__ == "__main__":
    print(fetch(*sys.argv[1:]))
