import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from devtools.postgres import NOT_DURABLE, Cluster
from devtools.programs import ROOT, postgres_bin
from tests.project.commands import alive, run
from tests.waiting import wait_until

LAUNCHER = (sys.executable, "-m", "devtools.postgres")


def ask(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(query).fetchone()[0]


def server_pid(directory):
    return int((directory / "data/postmaster.pid").read_text().split()[0])


@pytest.mark.parametrize("ending", ["exit", "sigterm", "sigkill to the group"])
def test_no_server_outlives_its_command(ending, bare_env):
    command = [*LAUNCHER, "sh", "-c", 'echo "$DATABASE_URL"; read -r _; exit 3']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=bare_env, start_new_session=True, **pipes) as launcher:
        url = launcher.stdout.readline().strip()
        directory = Path(conninfo_to_dict(url)["host"])
        server = server_pid(directory)
        assert ask(url, "SHOW fsync") == "on"
        assert ask(url, "SHOW listen_addresses") == ""
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        if ending == "exit":
            launcher.stdin.close()
            assert launcher.wait() == 3
        elif ending == "sigterm":
            launcher.terminate()
            assert launcher.wait() == 128 + signal.SIGTERM
        else:
            os.killpg(launcher.pid, signal.SIGKILL)
    wait_until(lambda: not alive(server) and not directory.exists())


def test_a_given_database_is_used_as_it_is(bare_env):
    env = {**bare_env, "DATABASE_URL": "postgresql:///mine"}
    assert run(*LAUNCHER, "printenv", "DATABASE_URL", env=env) == "postgresql:///mine\n"


def test_a_kept_cluster_is_shared_until_its_last_user_leaves_and_keeps_its_data():
    with tempfile.TemporaryDirectory(prefix="with a space ", dir="/tmp") as name:
        directory = Path(name)
        with Cluster(NOT_DURABLE, directory=directory) as first:
            server = server_pid(directory)
            with Cluster(directory=directory) as second, psycopg.connect(second.url) as connection:
                connection.execute("CREATE TABLE kept AS SELECT 7")
            assert ask(first.url, "TABLE kept") == 7
            assert server_pid(directory) == server
        wait_until(lambda: not alive(server))
        with Cluster(NOT_DURABLE, directory=directory) as later:
            assert ask(later.url, "TABLE kept") == 7


def test_the_port_asks_for_a_password_and_a_standby_takes_over_after_a_crash():
    with Cluster(NOT_DURABLE, tcp=True) as primary, primary.standby() as standby:
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(primary.url, password="wrong")
        with psycopg.connect(primary.url) as connection:
            connection.execute("CREATE TABLE copied AS SELECT 7")
        wait_until(lambda: ask(standby.url, "SELECT to_regclass('copied')"))
        primary.crash()
        standby.promote()
        assert ask(standby.url, "DELETE FROM copied RETURNING *") == 7
        primary.start()
        assert "automatic recovery in progress" in primary.log.read_text()


@pytest.mark.parametrize("version", ["13", "16.2", "latest"])
def test_an_unsupported_version_is_refused(version):
    with pytest.raises(ValueError, match="PG_VERSION must be a major version, 14 or later"):
        postgres_bin(version)
