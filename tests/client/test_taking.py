"""take(), process() and what a crash means under each guarantee."""

import signal

import pytest
from django.contrib.auth.models import Group, User
from django.db import DatabaseError, IntegrityError, transaction

from django_plaxqueue import get_queue
from django_plaxqueue.errors import ReceiptMismatch
from tests.client.helpers import before_statement, bodies, fill, ids, pass_time, sql, statements
from tests.waiting import wait_until


class Same:
    encode = decode = int


def states(queue):
    return [(job.status, job.attempts) for job in queue.jobs().data]


@pytest.mark.parametrize("codec", [None, Same()])
def test_take_returns_jobs_that_are_done(db, codec):
    queue = get_queue("emails", codec=codec)
    fill(queue, 3)
    jobs = queue.take(2)
    assert [(job.body, job.data.status, job.data.lease_until, job.receipt) for job in jobs] == [
        (0, "done", None, ""),
        (1, "done", None, ""),
    ]
    assert states(queue) == [("done", 1), ("done", 1), ("ready", 0)]
    with pytest.raises(ReceiptMismatch, match="take"):
        jobs[0].ack()


def test_take_and_process_are_not_bound_by_max_receive(queue):
    sent = fill(queue, 2300)
    assert ids(queue.take(1100)) == sent[:1100]
    assert queue.process(ids, max=5000) == sent[1100:]
    assert queue.count() == (0, 0)


def test_take_rolls_back_with_the_callers_writes_and_hides_its_jobs_meanwhile(live, session):
    fill(live, 2)
    with transaction.atomic():
        assert bodies(live.take()) == [0]
        assert bodies(session().run(live.take, 10)) == [1]
        transaction.set_rollback(True)
    assert [(job.body, job.attempts) for job in live.take()] == [(0, 1)]


@pytest.mark.parametrize(
    ("crash", "attempts"),
    [("die_after_receive", 2), ("die_after_take_in_transaction", 1), ("die_in_process", 1)],
)
def test_job_is_delivered_again_after_a_crash(live, script, crash, attempts):
    live.send(1)
    assert script(crash) == -signal.SIGKILL
    pass_time(30)
    assert [job.attempts for job in wait_until(live.receive)] == [attempts]


def test_job_taken_outside_a_transaction_is_not_delivered_again(live, script):
    live.send(1)
    assert script("die_after_take") == -signal.SIGKILL
    assert states(live) == [("done", 1)]


def test_process_returns_what_the_function_returned(queue):
    assert queue.process(lambda jobs: 1 / 0) is None
    fill(queue, 4)
    assert queue.process(bodies, max=2) == [0, 1]
    assert queue.process(lambda jobs: jobs.clear() or []) == []
    assert states(queue) == [("done", 1)] * 3 + [("ready", 0)]


def test_process_rolls_back_a_failure_and_charges_each_job_once(queue):
    def fail(jobs):
        Group.objects.create(name="undone")
        queue.send("undone")
        jobs[0].ack()
        raise KeyError("boom")

    fill(queue, 3)
    with pytest.raises(KeyError):
        queue.process(fail, max=2)
    assert (states(queue), Group.objects.count()) == ([("ready", 1), ("ready", 1), ("ready", 0)], 0)
    [job] = queue.receive()
    assert job.body == 0
    assert "KeyError: 'boom'" in job.last_error


@pytest.mark.parametrize(
    ("options", "max_attempts", "state"),
    [
        ({}, 10, ("ready", 4)),
        ({"retries": 0}, 10, ("ready", 1)),
        ({"retry_on": KeyError}, 10, ("ready", 1)),
        ({"retry_on": (KeyError, ConnectionError), "retries": 1}, 10, ("ready", 2)),
        ({}, 2, ("dead", 2)),
    ],
)
def test_process_tries_again_at_once_and_then_raises(queue, options, max_attempts, state):
    def fail(jobs):
        raise ConnectionError(jobs[0].attempts)

    queue.send(1, max_attempts=max_attempts)
    with pytest.raises(ConnectionError, match=str(state[1])):
        queue.process(fail, **options)
    assert states(queue) == [state]


def test_process_keeps_only_the_writes_of_the_try_that_succeeds(queue):
    def flaky(jobs):
        Group.objects.create(name=f"try {jobs[0].attempts}")
        if jobs[0].attempts < 3:
            raise OSError
        return "worked"

    queue.send(1)
    assert queue.process(flaky) == "worked"
    assert (states(queue), Group.objects.get().name) == ([("done", 3)], "try 3")


def break_a_deferred_constraint(jobs):
    User.groups.through.objects.create(user_id=-1, group_id=-1)


def swallow_a_database_error(jobs):
    with pytest.raises(DatabaseError):
        sql("SELECT 1 / 0")


@pytest.mark.parametrize(
    ("function", "error"),
    [(break_a_deferred_constraint, IntegrityError), (swallow_a_database_error, DatabaseError)],
)
def test_process_charges_a_function_that_could_not_commit(live, function, error):
    live.send(1)
    with pytest.raises(error):
        live.process(function)
    assert states(live) == [("ready", 1)]


def test_process_never_unlocks_the_jobs_between_the_failure_and_the_charge(live, session, no_folding):
    def fail_once():
        with pytest.raises(ZeroDivisionError):
            live.process(lambda jobs: 1 / 0)

    other = session()
    live.send(1, max_attempts=1)
    with statements() as seen:
        fail_once()
    live.send(2, max_attempts=1)
    with before_statement(len(seen), lambda: other.run(live.receive)) as stolen:
        fail_once()
    assert (stolen, states(live)) == ([[]], [("dead", 1)] * 2)


def test_process_lets_the_function_settle_a_job_itself(queue):
    fill(queue, 2)
    queue.process(lambda jobs: jobs[0].dead_letter("bad"), max=2)
    assert states(queue) == [("dead", 1), ("done", 1)]


def test_process_awaits_what_the_function_returns(queue):
    async def work(jobs):
        await Group.objects.acreate(name="made")
        return bodies(jobs)

    queue.send(1)
    assert queue.process(lambda jobs: work(jobs)) == [1]
    assert Group.objects.count() == 1
