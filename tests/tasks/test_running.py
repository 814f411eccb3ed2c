import logging

import pytest
from django.contrib.auth.models import Group

from django_plaxqueue import drain, get_queue
from django_plaxqueue.backend.framework import signals
from django_plaxqueue.errors import LeaseExpired
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Request
from django_plaxqueue.testing import advance
from tests.tasks import declared
from tests.tasks.declared import aecho, afail, calls, echo, fail, flaky, run

pytestmark = pytest.mark.django_db
queue = get_queue("default")


def claim_and_vanish():
    assert claim(queue._address(), Request(1, 30, tasks=True, worker="gone")).rows


@pytest.mark.parametrize("task", [echo, aecho])
def test_success(task, either_path):
    result = run(task, 1, two=b"3")
    assert (result.status, result.return_value, result.errors) == ("SUCCESSFUL", [[1], {"two": "3"}], [])
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert result.worker_ids == [queue.get(result.id).worker]


@pytest.mark.parametrize("task", [fail, afail])
@pytest.mark.parametrize("kind", ["value", "exit"])
def test_a_task_that_raises_is_dead_and_logged_once(task, kind, either_path, caplog):
    caplog.set_level(logging.WARNING)
    result, expected = run(task, kind, secret="hunter2"), declared.ERRORS[kind]
    assert (result.status, result.attempts, queue.get(result.id).status) == ("FAILED", 1, "dead")
    [error] = result.errors
    assert error.exception_class is expected
    assert error.traceback.endswith(f"{expected.__name__}: it broke\n")
    assert [(record.name, record.exc_info[0]) for record in caplog.records] == [
        ("django_plaxqueue", expected)
    ]
    assert "hunter2" not in caplog.text


def test_retries_follow_the_backoff(heard):
    result = run(flaky, "os", 2)
    assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)
    for wait, ran in [("59m", 0), ("1m", 1), ("119m", 0), ("1m", 1)]:
        advance(wait)
        counts = drain()
        assert counts.retried + counts.done == ran
    result.refresh()
    assert result.return_value == [result.id, "RUNNING", 3]
    assert [error.traceback.splitlines()[-1] for error in result.errors] == [
        f"OSError: attempt {n}" for n in (1, 2)
    ]
    assert result.started_at < result.last_attempted_at
    assert [name for name, *_ in heard] == ["enqueued", *["started"] * 3, "finished"]


@pytest.mark.parametrize(("kind", "attempts"), [("os", 3), ("value", 1)])
def test_retries_run_out_and_are_for_retry_on_alone(kind, attempts):
    result = flaky.enqueue(kind, 99)
    for _ in range(5):
        drain()
        advance("1d")
    result.refresh()
    assert (result.status, result.attempts, len(result.errors)) == ("FAILED", attempts, attempts)


def test_a_lost_attempt_uses_up_no_retry():
    result = flaky.enqueue("os", 3)
    claim_and_vanish()
    for _ in range(3):
        advance("1d")
        drain()
    result.refresh()
    assert (result.status, result.attempts, result.worker_ids[0]) == ("SUCCESSFUL", 4, "gone")
    assert [error.exception_class for error in result.errors] == [LeaseExpired, OSError, OSError]


def test_a_task_that_is_always_lost_ends(heard):
    result = echo.enqueue()
    for _ in range(10):
        claim_and_vanish()
        advance("1m")
    drain()
    result.refresh()
    assert (result.status, calls, heard[1:]) == ("FAILED", [], [("finished", "FAILED", "LeaseExpired")])


def test_a_requeued_task_starts_afresh():
    result = run(fail, "value")
    queue.requeue(result.id)
    result.refresh()
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)


def test_an_async_task_has_its_context():
    result = run(declared.own_id)
    assert result.return_value == [result.id, queue.get(result.id).id]


def test_a_task_gets_its_own_lease(transactional_db):
    assert run(declared.welcome, 7).return_value == pytest.approx(7 * 60)


@pytest.mark.parametrize(
    "task",
    [declared.returns_a_set, declared.returns_a_set_with_retries, declared.areturns_a_set_with_retries],
)
def test_a_value_that_is_not_json_fails_the_task_and_is_not_retried(task, either_path):
    result = run(task)
    assert (result.status, result.errors[0].exception_class, calls) == ("FAILED", TypeError, ["ran"])


def test_an_atomic_task_keeps_its_writes_only_if_it_succeeds(either_path):
    statuses = [run(declared.make_group, name, name == "bad").status for name in ("good", "bad")]
    assert (statuses, [group.name for group in Group.objects.all()]) == (["SUCCESSFUL", "FAILED"], ["good"])


@pytest.mark.parametrize(
    ("task", "args", "ending"),
    [
        (echo, [], [("SUCCESSFUL", [[], {}])]),
        (aecho, [], [("SUCCESSFUL", [[], {}])]),
        (fail, ["value"], [("FAILED", "ValueError")]),
        (afail, ["value"], [("FAILED", "ValueError")]),
        (declared.make_group, ["bad", True], [("FAILED", "ValueError")]),
        (declared.ahangs, [], [("FAILED", "TimeoutError")]),
        (declared.returns_a_set_with_retries, [], [("FAILED", "TypeError")]),
        (declared.snoozes, [], []),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_signal_is_sent_once(task, args, ending, heard):
    run(task, *args)
    assert heard == [
        ("enqueued", "READY", None),
        ("started", "RUNNING", None),
        *(("finished", *e) for e in ending),
    ]


def test_a_cancelled_task_has_failed(heard):
    result = echo.enqueue()
    queue.cancel(result.id)
    assert heard[1:] == [("finished", "FAILED", "PlaxQueueError")]
    assert echo.get_result(result.id).errors[0].traceback == "cancelled\n"


def test_a_receiver_that_raises_changes_no_outcome():
    def broken(**kwargs):
        raise RuntimeError

    signals.task_finished.connect(broken)
    try:
        assert run(echo).status == "SUCCESSFUL"
    finally:
        signals.task_finished.disconnect(broken)


def test_the_frameworks_own_log_works_when_it_is_on(caplog):
    caplog.set_level(logging.DEBUG, signals.logger.name)
    run(echo, "hunter2")
    messages = [record.getMessage() for record in caplog.records if record.name == signals.logger.name]
    assert [message.split()[3] for message in messages] == ["enqueued", "state=RUNNING", "state=SUCCESSFUL"]
    assert "hunter2" not in caplog.text
