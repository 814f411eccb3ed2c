"""Workers that are killed or frozen, and jobs that would take them down."""

import os
import resource
import signal

import psutil
import pytest

from django_plaxqueue.models import Job
from tests.waiting import wait_until
from tests.worker.harness import wait_gone
from tests.worker.jobs import SHORT_LEASE, SLOW_WRITES, job, reaches, send, send_many, sql, states, written

BREAK_THREAD = "tests.worker.site.probes.BREAK_THREAD"
#: So that quick jobs count as quick on a busy machine too.
ALL_QUICK = {"django_plaxqueue.worker.backlog.QUICK": 1}
WAITERS = [("sync", "wait"), ("leased", "wait"), ("async", "await_gate")]


def expire_leases():
    sql("UPDATE plaxqueue_job SET lease_until = now() WHERE status = 'leased'")


def test_sigkill_in_the_middle_of_a_job(fleet, journal):
    plain, atomic = send("sync", "wait"), send("atomic", "write", "wait")
    worker = fleet.start()
    journal.wait_for("waiting", 2)
    worker.destroy()
    journal.open()
    assert states(plain, atomic) == {("leased", 1): 2}
    assert job(plain).lease == 30

    expire_leases()
    fleet.burst()

    assert states(plain, atomic) == {("done", 2): 2}
    assert job(plain).last_error == "lease expired"
    assert written() == [atomic]


def assert_only_the_killer_is_dead(journal, killer, max_attempts):
    # A crash beside other jobs is charged to none of them.
    uncharged = sum(entry.get("charged") is False for entry in job(killer).errors)
    assert len(journal.find("start", id=killer)) - uncharged == max_attempts
    assert uncharged <= (max_attempts > 1)
    assert list(Job.objects.exclude(status="done").values_list("id", "status")) == [(killer, "dead")]


@pytest.mark.parametrize("max_attempts", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_job_kills_its_own_process_among_500_quick_ones(fleet, journal, max_attempts):
    send_many("sync", 400, max_attempts=max_attempts)
    killer = send("sync", "kill_process", max_attempts=max_attempts)
    send_many("sync", 100, max_attempts=max_attempts)

    fleet.burst(patch=ALL_QUICK)

    assert_only_the_killer_is_dead(journal, killer, max_attempts)
    assert [entry.error_type for entry in journal.find("job_dead", id=killer)] == ["worker died"]


@pytest.mark.slow
@pytest.mark.parametrize("max_attempts", [1, 2])
def test_a_job_kills_the_whole_worker_and_none_goes_dead_unstarted(fleet, journal, max_attempts):
    send_many("sync", 100, max_attempts=max_attempts)
    killer = send("sync", "kill_worker", max_attempts=max_attempts)
    send_many("sync", 50, max_attempts=max_attempts)

    while fleet.start("--burst", patch=ALL_QUICK).wait(60):
        expire_leases()

    assert_only_the_killer_is_dead(journal, killer, max_attempts)


@pytest.mark.slow
def test_a_job_lasts_five_leases(fleet, journal):
    ids = []
    # The last worker has nothing to do but take any lease that ends.
    for queue, step in {"sync": "sleep", "async": "sleep", "eager": "hold_gil"}.items():
        fleet.start(queue, "--lease", "1s")
        ids.append(send(queue, [step, 5]))
    journal.wait_for("start", 3)
    fleet.start()

    reaches("done", *ids)

    assert states(*ids) == {("done", 1): 3}
    assert len(journal.find("start")) == 3


def test_sigstop_beyond_the_lease(fleet, journal):
    frozen = fleet.serve(*SHORT_LEASE, "--concurrency", 5)
    reaches("done", *send_many("sync", 50))  # It now takes this queue for a quick one, and prefetches.
    running = [
        send("eager", "wait", ["call", "heartbeat"], ["call", "ack"]),
        send("eager", "wait", "fail"),
        send("eager", "wait", ["result", "stale"]),
        send("atomic", "write", "wait"),
    ]
    journal.wait_for("waiting", 4)
    behind = send_many("sync", 10, "wait")
    journal.wait_for("waiting", 5)
    frozen.signal_group(signal.SIGSTOP)
    started = len(journal.find("start"))
    Job.objects.filter(status__in=["ready", "leased"]).update(body=[["wait", "second"], "write"])
    other = fleet.start("--concurrency", 20, "--lease", "1h")
    journal.wait_for("waiting", 14, group=other.pid)
    before = list(Job.objects.order_by("id").values())

    journal.open()
    frozen.signal_group(signal.SIGCONT)
    journal.wait_for("end", 4 + 50, group=frozen.pid)
    frozen.stop()

    assert list(Job.objects.order_by("id").values()) == before
    assert [journal.wait_for(call).error for call in ("heartbeat", "ack")] == ["LeaseExpired"] * 2
    assert len(journal.find("start", group=frozen.pid)) == started
    journal.open("second")
    reaches("done", *running, *behind)
    assert written() == running + behind


def test_a_frozen_process_loses_its_jobs_though_its_supervisor_lives(fleet, journal):
    id = send("sync", "wait")
    fleet.start(*SHORT_LEASE, "--processes", 2)
    first = journal.wait_for("waiting")

    os.kill(first.pid, signal.SIGSTOP)

    assert journal.wait_for("start", id=id, attempt=2).pid != first.pid


def test_a_process_that_claims_its_own_lost_job_stops_the_first_run(fleet, journal):
    id = send("sync", "until_stopping")
    fleet.start()
    journal.wait_for("start")

    expire_leases()

    assert journal.wait_for("stopping").attempt == 1
    assert states(id) == {("leased", 2): 1}


def test_the_supervisor_is_killed(fleet, journal):
    polite, _ = send("sync", "until_stopping"), send("sync", "wait")
    worker = fleet.start("--processes", 2, patch={"django_plaxqueue.worker.child.ORPHAN_GRACE": 1.5})
    journal.wait_for("start", 2)
    journal.wait_for("polled", 2)
    pids = worker.pids()

    worker.kill()

    for pid in pids:
        wait_gone(pid)
    assert states(polite) == {("done", 1): 1}


def test_an_outcome_belongs_to_its_own_attempt(fleet, journal):
    # The first run's outcome is held back until the process has claimed the job again, and died of it.
    id = send("sync", ["on_run", 1, "call", "snooze", "0s"], ["on_run", 2, "kill_process"])
    neighbour = send("sync", "wait")
    fleet.start(patch={"django_plaxqueue.worker.child.STORE_DELAY": 3})

    journal.wait_for("end", 2, id=id)
    journal.open()

    reaches("done", id, neighbour)
    assert len(journal.find("start", id=id)) == 3


def test_a_job_that_keeps_killing_its_process_harms_no_other(fleet, journal):
    neighbours = [send(queue, step, max_attempts=1) for queue, step in WAITERS]
    fleet.start("--concurrency", 5)
    first = journal.wait_for("waiting", 3).pid
    killer = send("eager", "kill_process", max_attempts=2)

    assert reaches("dead", killer).error_type == "worker died"
    journal.wait_for("waiting", 6)
    quick = reaches("done", send("hourly")).id
    journal.open()
    reaches("done", *neighbours)

    assert states(killer, *neighbours) == {("dead", 2): 1, ("done", 1): 3}
    later = [entry.pid for entry in journal.find("start") if entry.pid != first]
    assert len(later) == len(set(later)) == 3 + 2 + 1
    assert journal.wait_for("end", id=quick).pid == journal.wait_for("polled", 2).pid


def test_a_batch_that_crashes_is_taken_apart(fleet):
    ids = [send("batch", *steps, max_attempts=2) for steps in ([], ["kill_process"], [])]

    fleet.burst()

    assert [(job(id).status, job(id).attempts) for id in ids] == [("done", 1), ("dead", 2), ("done", 1)]


@pytest.mark.parametrize("whole_worker", [False, True], ids=["process", "worker"])
def test_the_statement_of_a_killed_process_ends_before_the_job_runs_again(fleet, journal, whole_worker):
    id = send("sync", ["on_run", 1, "slow_write"], "count_slow_writes")
    worker = fleet.start(*SHORT_LEASE)
    wait_until(lambda: sql(f"SELECT 1 {SLOW_WRITES}"))

    if whole_worker:
        worker.destroy()
        fleet.start()
    else:
        os.kill(journal.wait_for("start").pid, signal.SIGKILL)

    assert reaches("done", id).result == 0


def test_an_isolated_job_ends_with_its_worker(fleet, journal):
    send("patient", "start_programs", ["hold_gil", 600])
    worker = fleet.start()
    program = journal.wait_for("program")
    detached = journal.wait_for("program", 2).program

    worker.destroy()

    os.kill(detached, signal.SIGKILL)
    wait_gone(program.pid)
    wait_gone(program.program)


def test_the_programs_of_a_crashed_process_end_unless_they_left_its_group(fleet, journal):
    send("sync", "start_programs", "wait")
    fleet.start()
    crashing = journal.wait_for("waiting").pid
    program, detached = (psutil.Process(entry.program) for entry in journal.find("program"))
    sql("UPDATE plaxqueue_job SET body = '[]'")

    os.kill(crashing, signal.SIGKILL)

    journal.wait_for("end")
    survived = detached.status() != psutil.STATUS_ZOMBIE
    detached.kill()
    wait_gone(program.pid)
    assert survived


def test_a_killed_process_leaves_a_lock_behind_and_other_leases_are_still_renewed(fleet, journal):
    fleet.start(*SHORT_LEASE, "--processes", 2, "--concurrency", 1)
    other = send("sync", "wait")
    journal.wait_for("waiting")
    # The server goes on with this after its client has died, and so keeps the job's row locked.
    lock = "SELECT FROM plaxqueue_job WHERE queue = 'atomic-timed' FOR UPDATE; SELECT pg_sleep(3)"
    stuck = send("atomic-timed", ["sql", lock], max_attempts=1)

    reaches("dead", stuck)
    journal.open()

    assert reaches("done", other).attempts == 1


def test_a_handler_uses_multiprocessing_or_subprocess_or_exits(fleet, journal):
    pools = [send("sync", ["multiprocessing", method]) for method in ("fork", "spawn", "forkserver")]
    shell, exits = send("sync", "subprocess"), [send("hourly", "exit"), send("ahourly", "exit")]
    last = send("sync", "write")

    fleet.burst("--concurrency", 1)

    assert [job(id).result for id in pools] == [[1, 2]] * 3
    assert job(shell).result == "hello\n"
    assert [job(id).error_type for id in exits] == ["builtins.SystemExit"] * 2
    assert written() == [last]
    assert len({entry.pid for entry in journal.find("start")}) == 1


@pytest.mark.parametrize("thread", ["plaxqueue-fetcher", "plaxqueue-completer"])
def test_an_inner_loop_of_a_child_dies(fleet, journal, thread):
    worker = fleet.serve(patch={BREAK_THREAD: thread})
    journal.open("break")

    reaches("done", send("sync"))

    journal.wait_for("polled", 2)
    assert "A fault in the worker's own code" in worker.log


@pytest.mark.parametrize("thread", ["plaxqueue-heartbeat", "plaxqueue-maintenance"])
def test_an_inner_loop_of_the_supervisor_dies(fleet, journal, thread):
    worker = fleet.serve(
        patch={BREAK_THREAD: thread, "django_plaxqueue.worker.maintenance.SCHEDULES_EVERY": 0.1}
    )
    send("sync", "until_stopping")
    child = journal.wait_for("start").pid

    journal.open("break")

    assert worker.wait(30) == 1
    wait_gone(child)


@pytest.mark.slow
def test_children_that_cannot_start_end_the_worker(fleet):
    (fleet.folder / "in_children.py").write_text("import os\nassert os.getpid() == os.getpgrp()\n")
    settings = {"PLAXQUEUE": {"IMPORTS": [fleet.handlers, "in_children"]}}

    worker = fleet.start(settings=settings, patch={"django_plaxqueue.worker.supervisor.FAILED_STARTS": 2})

    assert worker.wait(60) == 1
    assert "keep ending as they start" in worker.log


def test_a_job_leaves_a_thread_that_keeps_its_process_from_exiting(fleet):
    id = send("sync", "leave_thread")

    fleet.burst(patch={"django_plaxqueue.worker.child_process.EXIT_TIMEOUT": 0.2})

    assert states(id) == {("done", 1): 1}


def test_kill_the_holder_of_a_concurrency_key(fleet, journal):
    holder = send("sync", "wait", concurrency_key="k")
    behind = send_many("sync", 3, concurrency_key="k")
    for _ in range(2):
        fleet.start(*SHORT_LEASE)

    fleet.owner(journal.wait_for("waiting")).destroy()
    journal.wait_for("waiting", 2)
    assert states(*behind) == {("ready", 0): 3}
    journal.open()
    wait_until(lambda: states(*behind) == {("done", 1): 3})

    runs = [(entry.event, entry.id) for entry in journal.entries() if entry.event in ("start", "end")]
    assert runs == [
        ("start", holder),
        *((event, id) for id in (holder, *behind) for event in ("start", "end")),
    ]


def test_a_forked_process_keeps_no_isolated_job_alive_after_a_crash(fleet, journal):
    send("patient", "wait")
    fleet.start()
    first = journal.wait_for("waiting").pid

    send("sync", "fork", "kill_process", max_attempts=1)

    wait_gone(first)


def test_a_process_that_alone_gets_sigterm_has_a_successor_at_once(fleet, journal):
    long = send("sync", "wait")
    fleet.start()

    os.kill(journal.wait_for("waiting").pid, signal.SIGTERM)

    reaches("done", send("sync"))
    assert states(long) == {("leased", 1): 1}


@pytest.mark.slow
def test_a_running_job_finishes_though_no_successor_can_start(fleet, journal):
    (fleet.folder / "breaking.py").write_text(
        f"import os\nassert not os.path.exists('{fleet.folder}/broken')\n"
    )
    settings = {"PLAXQUEUE": {"IMPORTS": [fleet.handlers, "breaking"]}}
    patch = {"django_plaxqueue.worker.supervisor.FAILED_STARTS": 1}
    worker = fleet.serve("--max-jobs", 1, settings=settings, patch=patch)
    journal.open("broken")

    long = send("sync", "wait")
    wait_until(lambda: "Stopping" in worker.log)
    journal.open()

    assert worker.wait(30) == 1
    assert states(long) == {("done", 1): 1}


def test_the_supervisor_outlasts_a_process_that_cannot_be_started(fleet, journal):
    worker = fleet.serve("--max-jobs", 1)
    limit = resource.RLIMIT_FSIZE
    usual = resource.prlimit(worker.pid, limit, (100_000, resource.RLIM_INFINITY))

    reaches("done", send("sync"))
    wait_until(lambda: "could not be started" in worker.log)
    resource.prlimit(worker.pid, limit, usual)

    reaches("done", send("sync"))
