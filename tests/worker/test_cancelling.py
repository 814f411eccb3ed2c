"""A cancel stops its own job, and no other."""

import psycopg
import pytest

from django_plaxqueue import get_queue
from tests.waiting import wait_until
from tests.worker.harness import wait_gone
from tests.worker.jobs import SHORT_LEASE, SLOW_WRITES, job, reaches, renewals, send, sql, states, written

SHORT_GRACE = {"PLAXQUEUE": {"CANCEL_GRACE": "500ms"}}


def cancel(id):
    get_queue(job(id).queue).cancel(id)


def test_jobs_that_heed_a_cancel_leave_their_process_alone(fleet, journal):
    ids = [send("sync", "until_stopping"), send("patient", "until_stopping"), send("async", "await_gate")]
    fleet.start()
    journal.wait_for("start", 3)

    for id in ids:
        cancel(id)

    journal.wait_for("stopping", 2)
    assert journal.wait_for("cancelled").pid == journal.wait_for("end", id=send("sync")).pid
    assert {job(id).last_error for id in ids} == {"cancelled"}


def test_a_job_that_ignores_a_cancel_is_killed_once_its_neighbours_have_finished(fleet, journal):
    deaf, neighbour = send("sync", "start_programs", "never_stop"), send("sync", "wait", max_attempts=1)
    fleet.start(settings=SHORT_GRACE)
    first = journal.wait_for("waiting").pid
    journal.wait_for("program", 2)

    cancel(deaf)
    successor = journal.wait_for("polled", 2).pid
    assert journal.wait_for("end", id=send("sync")).pid == successor
    journal.open()

    assert journal.wait_for("end", id=neighbour).pid == first
    for pid in (first, *(entry.program for entry in journal.find("program"))):
        wait_gone(pid)
    assert states(deaf, neighbour) == {("dead", 1): 1, ("done", 1): 1}
    assert len(journal.find("start")) == 3


def test_an_isolated_job_that_ignores_a_cancel_is_killed_at_once(fleet, journal):
    deaf, neighbour = send("patient", "never_stop"), send("sync", "wait")
    fleet.start(settings=SHORT_GRACE)
    journal.wait_for("start", 2)

    cancel(deaf)

    wait_gone(journal.wait_for("start", id=deaf).pid)
    assert (job(neighbour).status, len(journal.find("polled"))) == ("leased", 1)


def test_a_job_that_ignores_a_cancel_loses_its_statement_while_its_neighbours_run(fleet, journal):
    deaf, neighbour = send("sync", "slow_write"), send("sync", "wait")
    fleet.start(settings=SHORT_GRACE)
    wait_until(lambda: sql(f"SELECT 1 {SLOW_WRITES}"))

    cancel(deaf)

    wait_until(lambda: not sql(f"SELECT 1 {SLOW_WRITES}"))
    assert (job(neighbour).status, written()) == ("leased", [])


def test_a_cancel_and_a_requeue_at_once_stop_the_old_run(fleet, journal):
    id = send("sync", ["on_run", 1, "until_stopping"], ["on_run", 2, "wait"])
    fleet.start()
    journal.wait_for("start")

    cancel(id)
    get_queue("sync").requeue(id)

    journal.wait_for("stopping")
    journal.open()
    assert reaches("done", id).attempts == 1


@pytest.mark.parametrize("queue", ["sync", "atomic", "patient"])
@pytest.mark.parametrize("then", [None, "requeue", "discard"])
def test_a_cancelled_job_keeps_its_key_until_its_run_has_ended(fleet, journal, queue, then):
    cancelled, following = send(queue, "wait", concurrency_key="k"), send(queue, concurrency_key="k")
    clock = send("eager", "wait")
    fleet.start("--lease", "1s", settings={"PLAXQUEUE": {"CANCEL_GRACE": "1h"}})
    journal.wait_for("waiting", 2)

    cancel(cancelled)
    if then:
        getattr(get_queue(queue), then)(cancelled)
    renewals(clock, 1 if then else 4)  # Four outlast the lease.
    journal.open()

    assert journal.wait_for("start", id=following).at > journal.wait_for("end", id=cancelled).at


def test_the_key_of_a_cancelled_job_is_freed_when_its_process_is_killed(fleet, journal):
    deaf, following = send("leased", "never_stop", concurrency_key="k"), send("leased", concurrency_key="k")
    fleet.start(*SHORT_LEASE, settings=SHORT_GRACE)
    journal.wait_for("start")

    cancel(deaf)

    assert reaches("done", following).attempts == 1


def test_an_async_job_that_runs_isolated_is_cancelled_too(fleet, journal):
    id = send("async", ["on_run", 1, "kill_process"], "await_gate")
    fleet.start()
    journal.wait_for("waiting")

    cancel(id)

    assert journal.wait_for("cancelled").pid not in [entry.pid for entry in journal.find("polled")]


def test_a_handler_that_cancels_its_own_task_runs_once_and_cancels_no_later_job(fleet, journal):
    steps = [[], ["cancel_every_task"], [["cancel_own_task_later", 0.1]], [["asleep", 0.3]]]
    ids = [send("async", *each) for each in steps]

    fleet.burst("--concurrency", 1, patch={"django_plaxqueue.worker.backlog.QUICK": 1})

    assert states(*ids) == {("done", 1): 4}
    assert [entry.id for entry in journal.find("start")] == ids


@pytest.mark.slow
def test_an_uncommitted_cancel_holds_up_no_other_outcome_for_long(fleet, journal):
    locked = send("sync", "wait")
    fleet.start()
    journal.wait_for("waiting")

    with psycopg.connect(fleet.url) as operator:
        operator.execute("SELECT FROM plaxqueue_job WHERE id = %s FOR UPDATE", [locked])
        journal.open()
        journal.wait_for("end", id=locked)
        reaches("done", send("sync"), send("eager"))

    assert reaches("done", locked).attempts == 1
