"""A private PostgreSQL for the demo, the tests and the benchmarks.

    python -m devtools.postgres COMMAND...

runs a command with DATABASE_URL set. If it is set already, that server is used and none is started.
PG_VERSION picks a major version.
"""

import fcntl
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from urllib.parse import quote

from devtools.programs import ROOT, as_server_user, locked, postgres_bin

NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}


def free_port() -> int:
    """A loopback port on which nothing listens just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Cluster:
    """A server that runs inside a `with` block, and never outlives the processes that use it.

    It listens on a socket in a private folder and, with `tcp=True`, on a loopback port that asks for a
    password. `settings` are PostgreSQL's, and are read at each start. The data is thrown away at the end
    unless `directory` says where to keep it; processes that name the same one share one server.
    """

    user = "postgres"

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        tcp: bool = False,
        directory: Path | None = None,
        primary: "Cluster | None" = None,
    ) -> None:
        if tcp and directory:
            raise ValueError("A cluster that keeps its data listens on its socket only.")
        self.settings = dict(settings or {})
        self.bin = postgres_bin(os.environ.get("PG_VERSION"))
        self.port = free_port() if tcp else 5432
        self.password: str = primary.password if primary else secrets.token_hex(16)
        self._tcp, self._kept, self._primary = tcp, directory, primary
        self._keeper: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        # Not TMPDIR: it may be closed to the server's user, or too long for the path of a socket.
        self.directory = self._kept or Path(tempfile.mkdtemp(prefix="plaxqueue-", dir="/tmp"))
        self.directory.mkdir(mode=0o700, exist_ok=True)
        self._hand_over(self.directory)
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self._users = (self.directory / "users").open("a")
        try:
            fcntl.flock(self._users, fcntl.LOCK_SH)
            with locked(self.directory / "starting"):
                if not self.running:
                    self._start_keeper()
                    if not self.data.exists():
                        self._create()
                    self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._users:
            if self._kept:
                try:
                    fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return  # Others still use the server; the keeper waits for them.
            fcntl.flock(self._users, fcntl.LOCK_UN)  # Closing alone would leave it to forked children.
        if self._keeper:
            self._keeper.wait()

    @property
    def host(self) -> str:
        return "127.0.0.1" if self._tcp else str(self.directory)

    @property
    def url(self) -> str:
        if self._tcp:
            return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/postgres"
        return f"postgresql://{self.user}@/postgres?host={quote(self.host)}&port={self.port}"

    @property
    def running(self) -> bool:
        return self.run("pg_ctl", "status", check=False).returncode == 0

    def start(self) -> None:
        """Start the server and wait until it takes connections."""
        settings = {
            "max_connections": 200,
            "timezone": "UTC",
            **self.settings,
            "listen_addresses": self.host if self._tcp else "",
            "port": self.port,
            "unix_socket_directories": f'"{self.directory}"',
        }
        quoted = {name: str(value).replace("'", "''") for name, value in settings.items()}
        self._write("settings.conf", "".join(f"{name} = '{value}'\n" for name, value in quoted.items()))
        self.run("pg_ctl", "start", "--log", self.log)

    def stop(self) -> None:
        """Shut down cleanly, ending every connection."""
        self.run("pg_ctl", "stop", "--mode=fast")

    def crash(self) -> None:
        """End every server process at once, with no checkpoint: `start` has to recover from the WAL."""
        self.run("pg_ctl", "stop", "--mode=immediate")

    def restart(self) -> None:
        self.stop()
        self.start()

    def standby(self) -> "Cluster":
        """A streaming replica of this server, for a `with` block of its own."""
        return Cluster(self.settings, tcp=self._tcp, primary=self)

    def promote(self) -> None:
        """Make this standby take writes."""
        self.run("pg_ctl", "promote")

    def run(self, program: str, *args: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run one of PostgreSQL's programs as the server's user."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        result = subprocess.run(
            [self.bin / program, *args],
            env={**environment, "PGDATA": str(self.data), "LC_ALL": "C"},
            # Sharing the lock holds the keeper back during a start. The server does not inherit it.
            stdin=self._users,
            capture_output=True,
            text=True,
            start_new_session=True,
            **as_server_user(),
        )
        if check and result.returncode:
            log = self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{result.stderr}{log}")
        return result

    def _start_keeper(self) -> None:
        lifetime = "kept" if self._kept else "temporary"
        self._keeper = subprocess.Popen(
            [sys.executable, "-S", "-m", "devtools.keeper", self.directory, self.bin / "pg_ctl", lifetime],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of Ctrl-C, and of a signal to our whole group.
        )

    def _create(self) -> None:
        if self._primary:
            copy = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            self.run("pg_basebackup", "--dbname", self._primary.url, "--pgdata", self.data, *copy)
            return
        access = ["--auth-local=trust", "--auth-host=scram-sha-256", f"--username={self.user}"]
        password = self._write("password", self.password)
        self.run("initdb", "--encoding=UTF8", "--locale=C", "--no-sync", "--pwfile", password, *access)
        with (self.data / "postgresql.conf").open("a") as file:
            file.write("include '../settings.conf'\n")

    def _write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.write_text(text)
        self._hand_over(path)
        return path

    @staticmethod
    def _hand_over(path: Path) -> None:
        if owner := as_server_user():
            os.chown(path, owner["user"], owner["group"])


@contextmanager
def database_url(
    settings: Mapping[str, object] | None = None, directory: Path | None = None
) -> Iterator[str]:
    """Yield DATABASE_URL if it is set, or else the URL of a private server that lasts for the block."""
    if url := os.environ.get("DATABASE_URL"):
        yield url
    else:
        with Cluster(settings, directory=directory) as cluster:
            yield cluster.url


def main(command: list[str]) -> int:
    if not command:
        sys.exit(__doc__)
    with database_url() as url:
        child = subprocess.Popen(command, env={**os.environ, "DATABASE_URL": url})
        # Keep the server up while the command stops. The terminal sends it Ctrl-C by itself.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
