"""A timeout stops its own job, with its programs and its statement, and no other."""

import sys

import pytest

from tests.waiting import wait_until
from tests.worker.harness import wait_gone
from tests.worker.jobs import OTHER_SESSIONS, job, reaches, send, send_many, sql, states, written

HASTY = {"django_plaxqueue.worker.attempt.STOP_MARGIN": 0.5}


@pytest.fixture
def neighbours(fleet, journal):
    """Jobs of each kind that run throughout the test, and must then finish their first and only run."""
    waiters = [("sync", "wait"), ("async", "await_gate"), ("patient", "wait")]
    ids = [send(queue, step, max_attempts=1) for queue, step in waiters]
    fleet.start("--concurrency", 8, patch=HASTY)
    journal.wait_for("waiting", len(ids))
    yield ids
    journal.open()
    reaches("done", *ids)
    assert [len(journal.find("start", id=id)) for id in ids] == [1] * len(ids)


def test_it_is_raised_inside_a_blocking_call(neighbours, journal):
    lines = {
        "sleep": "time.sleep(600)",
        "socket": "near.recv(1)",
        "query": "pg_sleep(600)",
        "regex": "re.match(",
    }
    ids = {how: send("timed", ["hang", how], max_attempts=1) for how in lines}

    reaches("dead", *ids.values())

    for how, id in ids.items():
        assert job(id).error_type == "builtins.TimeoutError"
        assert lines[how] in job(id).last_error
        assert journal.find("cleaned up", id=id)


@pytest.mark.parametrize("step", ["hang", "never_stop"])
def test_its_programs_and_locks_go_with_it(neighbours, journal, step):
    id = send("timed", "start_programs", ["sql", "SELECT pg_advisory_lock(7)"], step, max_attempts=1)

    assert reaches("dead", id).error_type == "builtins.TimeoutError"

    assert "time.sleep(600)" in job(id).last_error
    for entry in journal.find("program"):
        wait_gone(entry.program)
    wait_gone(journal.wait_for("start", id=id).pid)
    wait_until(lambda: sql("SELECT pg_try_advisory_xact_lock(7)") == [(True,)])


@pytest.mark.parametrize(
    ("queue", "steps"),
    [
        ("timed", ["slow_write"]),
        ("atomic-timed", ["slow_write"]),
        ("timed", [["in_thread", "slow_write"]]),
        ("atimed", [["in_sync", "slow_write"]]),
        ("atimed", [["to_thread", "slow_write"]]),
    ],
    ids=["sync", "atomic", "in a thread", "async", "async to_thread"],
)
def test_its_statement_ends_before_the_next_job_of_its_key(fleet, queue, steps):
    slow = send(queue, *steps, max_attempts=1, concurrency_key="k")
    count = ["in_sync", "count_slow_writes"] if queue == "atimed" else "count_slow_writes"
    following = send(queue, count, max_attempts=1, concurrency_key="k")

    fleet.burst(patch=HASTY)

    assert (job(slow).error_type, job(following).result) == ("builtins.TimeoutError", 0)
    assert written() == []


def test_an_async_job_does_not_wait_for_a_neighbours_transaction(fleet, journal):
    slow = send("async", ["in_sync", "in_transaction", ["write"], ["wait"]])
    fleet.start()
    journal.wait_for("waiting")

    quick = reaches("done", send("atimed", max_attempts=1)).id
    journal.open()

    assert reaches("done", slow).attempts == 1
    assert [entry.id for entry in journal.find("start")] == [slow, quick]
    assert written() == [slow]


@pytest.mark.parametrize("step", [["sleep", 600], ["hold_gil", 600]], ids=["sleep", "the GIL"])
def test_an_async_job_that_blocks_the_loop_is_interrupted(neighbours, journal, step):
    id = send("atimed", step, ["sleep", 600], max_attempts=1)

    assert reaches("dead", id).error_type == "builtins.TimeoutError"


@pytest.mark.parametrize(
    "step",
    ["anever_stop", ["in_sync", "sleep", 600], ["to_thread", "sleep", 600]],
    ids=["on the loop", "in the ORM's thread", "in another"],
)
def test_an_async_job_that_will_not_stop_is_killed_after_its_neighbours(fleet, journal, step):
    neighbour = send("async", "await_gate", "awrite", max_attempts=1)
    stuck = send("atimed", step, max_attempts=1)
    fleet.start(patch=HASTY)

    successor = journal.wait_for("polled", 2).pid
    assert journal.wait_for("end", id=send("sync")).pid == successor
    assert states(stuck, neighbour) == {("leased", 1): 2}
    journal.open()

    assert reaches("dead", stuck).error_type == "builtins.TimeoutError"
    assert (job(neighbour).status, len(journal.find("start", id=neighbour))) == ("done", 1)
    wait_gone(journal.wait_for("start", id=stuck).pid)


def test_jobs_that_are_trapped_on_a_blocked_loop_go_back_uncharged(fleet, journal):
    trapped = send("async", "await_gate", max_attempts=1)
    fleet.start(patch=HASTY | {"django_plaxqueue.worker.child_process.BLOCKED_TIMEOUT": 2})
    journal.wait_for("waiting")

    assert reaches("dead", send("atimed", "never_stop", max_attempts=1)).error_type == "builtins.TimeoutError"
    journal.open()

    assert reaches("done", trapped).attempts == 1


def test_an_isolated_process_is_reused_and_needs_no_connection(fleet, journal):
    fleet.serve("--concurrency", 1)
    reaches("done", send("sync"))
    before = wait_until(lambda: [n for (n,) in sql(f"SELECT count(*) {OTHER_SESSIONS}") if n == 5])

    ids = [*send_many("patient", 20, ["result", 7]), *send_many("timed-batch", 7)]

    assert reaches("done", *ids).result == 7
    assert len({entry.pid for entry in journal.find("start") if entry.id in ids}) == 1
    assert [n for (n,) in sql(f"SELECT count(*) {OTHER_SESSIONS}")] == before


def test_an_isolated_job_is_a_job_like_any_other(fleet, journal):
    reports = [["progress", done, 3] for done in (1, 2)]
    running = send("patient", *reports, "until_stopping")
    snoozed, failed = send("patient", ["call", "snooze", "1h"]), send("patient", "fail", max_attempts=1)
    worker = fleet.start()

    wait_until(lambda: job(running).progress == {"done": 2, "total": 3, "message": None})
    reaches("dead", failed)
    journal.wait_for("end", id=snoozed)
    worker.stop()

    assert states(running, snoozed) == {("done", 1): 1, ("ready", 0): 1}
    assert 'raise ValueError("It went wrong")' in worker.log


def test_it_is_raised_during_a_copy_and_what_the_job_printed_is_kept(fleet, journal):
    id = send("timed", ["print", "Before the hang"], "copy", max_attempts=1)

    worker = fleet.burst(launcher=("env", "-u", "PYTHONUNBUFFERED", sys.executable, "-m", "django"))

    assert job(id).status == "dead"
    assert "TimeoutError" in job(id).last_error
    assert journal.find("cleaned up")
    assert "Before the hang" in worker.log


def test_an_isolated_job_raises_what_only_its_own_process_can_import(fleet):
    (fleet.folder / "plugins").mkdir()
    (fleet.folder / "plugins" / "plugin.py").write_text("class Failed(Exception): pass")
    id = send("patient", "raise_from_plugin", max_attempts=1)

    fleet.burst()

    assert [entry["type"] for entry in job(id).errors] == ["plugin.Failed"]
