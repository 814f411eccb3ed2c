"""Stopping in two stages."""

import signal

import pytest

from django_plaxqueue.client.workers import list_workers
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
