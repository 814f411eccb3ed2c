import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from devtools.postgres import free_port
from devtools.programs import as_server_user
from tests.conftest import make_url
from tests.programs import require
from tests.waiting import wait_until


@contextmanager
def pgbouncer(url):
    """The URL of a PgBouncer in transaction mode in front of a server that listens on TCP."""
    program, port, server = require("pgbouncer"), free_port(), conninfo_to_dict(url)
    # Not pytest's folder, which is closed to the user that PgBouncer runs as.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, owner = Path(name), as_server_user()
        (folder / "users").write_text(f'"{server["user"]}" "{server["password"]}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host={server['host']} port={server['port']}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"pool_mode = transaction\nauth_type = scram-sha-256\nauth_file = {folder / 'users'}\n"
        )
        if owner:
            shutil.chown(folder, owner["user"])

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen([program, "--quiet", folder / "ini"], **owner) as process:
            try:
                wait_until(listening)
                yield make_url(**{**server, "port": port})
            finally:
                process.kill()
