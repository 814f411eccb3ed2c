"""Stopping in two stages."""

import os
import signal
import subprocess
import sys

import pytest

from django_plaxqueue.client.workers import list_workers
from tests.programs import require
from tests.waiting import wait_until
from tests.worker.harness import APPS
from tests.worker.jobs import SHORT_LEASE, reaches, renewals, send, send_many, states, written


@pytest.mark.parametrize("whole_group", [False, True], ids=["process", "group"])
def test_sigterm(fleet, journal, whole_group):
    worker = fleet.serve(*SHORT_LEASE, "--concurrency", 2)
    reaches("done", *send_many("sync", 50))  # It now takes this queue for a quick one, and prefetches.
    ids = send_many("sync", 20, "wait")
    journal.wait_for("waiting", 2)

    (worker.signal_group if whole_group else worker.send_signal)(signal.SIGTERM)
    renewals(ids[0], 3)
    journal.open()

    assert worker.wait(30) == 0
    assert states(*ids) == {("done", 1): 2, ("ready", 0): 18}
    assert list_workers() == []
    assert "ERROR" not in worker.log


def test_a_second_signal_stops_running_jobs_and_gives_them_back(fleet, journal):
    ids = [send("sync", "until_stopping", "wait", max_attempts=1), send("atomic", "write", "wait")]
    worker = fleet.start("--grace", "1h")
    journal.wait_for("start", 2)

    worker.signal_group(signal.SIGINT)
    journal.wait_for("stopping")
    worker.signal_group(signal.SIGINT)

    assert worker.wait(30) == 0
    assert states(*ids) == {("ready", 0): 2}
    assert written() == []


def test_the_end_of_the_grace_stops_running_jobs_and_gives_them_back(fleet, journal):
    ids = [send("sync", "wait", max_attempts=1), send("async", "await_gate")]
    worker = fleet.start("--grace", "200ms")
    journal.wait_for("waiting", 2)

    worker.stop()

    assert states(*ids) == {("ready", 0): 2}


@pytest.fixture
def as_process_1():
    """The start of a command line that runs Python as the first process of a container."""
    unshare = [require("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"]
    unshare += ["--map-current-user"] if os.geteuid() else []
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("This system does not allow a new PID namespace.")
    return (*unshare, sys.executable, "-m", "django")


def test_sigterm_to_process_1_while_it_is_still_importing(fleet, journal, as_process_1):
    (fleet.folder / "slow_app").mkdir()
    (fleet.folder / "slow_app" / "models.py").write_text(
        "import os\nfrom tests.worker.journal import Journal\n"
        "journal = Journal(os.environ['TEST_JOURNAL'])\njournal.note('importing')\njournal.wait_at()\n"
    )
    id = send("sync")
    worker = fleet.start(launcher=as_process_1, settings={"INSTALLED_APPS": ["slow_app", *APPS]})
    journal.wait_for("importing")

    os.kill(worker.pids()[1], signal.SIGTERM)
    journal.open()

    assert worker.wait(30) == 0
    assert states(id) == {("ready", 0): 1}


def test_process_1_reaps_orphans(fleet, as_process_1):
    ids = send_many("sync", 3, "leave_orphan")
    worker = fleet.start(launcher=as_process_1)

    reaches("done", *ids)

    # What is left is unshare, the supervisor and its child.
    wait_until(lambda: len(worker.pids()) == 3)
