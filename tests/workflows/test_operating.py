"""Cancels, replays, purges, retention, snapshots and forks."""

import pytest

from django_plaxqueue import get_primitive, get_queue, workflow
from django_plaxqueue.client.events import send_event
from django_plaxqueue.models import Job, SnapshotStep, Step, WaitCheck
from django_plaxqueue.testing import advance, run_due
from django_plaxqueue.workflow import ChildFailed, call
from tests.workflows import declared
from tests.workflows.declared import broken, calls, double, note
from tests.workflows.harness import queue, run_all, value

pytestmark = pytest.mark.django_db


def states(**filters):
    return list(Job.objects.filter(**filters).order_by("id").values_list("status", "error_type"))


def job_of(task, **filters):
    return Job.objects.filter(task=task.module_path, **filters).latest("id").id


@pytest.fixture
def family(define):
    """A workflow with a child that is done, one that is delayed, and a grandchild that waits for an event."""

    @define
    def flow():
        workflow.step("first", note, "first")
        each = [call(double, 1), call(declared.above_patient), call(double.using(queue_name="later"), 2)]
        return workflow.gather("all", each)

    get_queue("later").hold("1h")
    result = flow.enqueue()
    run_due()
    return result


def finish(result, **where):
    send_event(job_of(declared.patient, **where), "go", "went")
    advance("1h")
    run_due()
    assert (value(result), calls) == ([2, "went", 4], ["first", 1, 2])


def test_a_cancel_reaches_grandchildren_and_a_replay_resumes_them_all(family, caplog):
    queue.cancel(family.id)
    cancelled = ("dead", "cancelled")
    assert states() == [cancelled, ("done", None), cancelled, cancelled, cancelled]
    assert (caplog.text.count("is dead"), queue.get(family.id).waiting_for) == (4, None)
    assert queue.get(family.id).run_at.year < 9999
    queue.requeue(family.id)
    run_due()
    assert queue.get(family.id).progress["done"] == 1
    finish(family)


def test_a_discard_cancels_descendants_and_takes_the_steps(family):
    id = queue.get(family.id).id
    queue.discard(id)
    assert [status for status, _ in states()] == ["done", "dead", "dead", "dead"]
    assert not Step.objects.filter(job_id=id).exists()


def test_so_does_a_discard_of_dead_letters(family, caplog):
    queue.cancel(family.id)
    queue.requeue(job_of(declared.above_patient))
    run_due()
    caplog.clear()
    assert queue.select("dead").discard() == 1
    assert [status for status, _ in states()] == ["done", "dead", "dead", "dead"]
    assert caplog.text.count("is dead") == 2


@pytest.mark.parametrize("replay", [lambda id: queue.requeue(id), lambda id: queue.select("dead").requeue()])
def test_replaying_a_parent_that_died_of_its_children_replays_those_that_died(define, replay):
    result = define(
        lambda: [workflow.step("a", note, "a"), workflow.run("b", declared.middle, 1, 2)]
    ).enqueue()
    broken.add(2)
    run_all()
    assert [status for status, _ in states()] == ["dead", "dead", "done", "dead"]
    broken.clear()
    replay(result.id)
    run_due()
    assert (value(result), calls) == (["a", 6], ["a", 1, 2, 2])


def test_once_a_step_has_followed_the_failure_a_replay_does_not_undo_it(define):
    @define
    def flow():
        try:
            workflow.run("ship", double, 1)
        except ChildFailed:
            workflow.step("refund", note, "refund")
            raise

    broken.add(1)
    result = flow.enqueue()
    run_all()
    broken.clear()
    queue.requeue(result.id)
    with pytest.raises(ChildFailed):
        run_due()
    assert calls == [1, "refund"]


def test_a_waiting_parent_hears_of_a_child_that_was_replayed(define):
    result = define(lambda: workflow.gather("all", [call(double, 1), call(declared.patient)])).enqueue()
    broken.add(1)
    run_all()
    broken.clear()
    queue.requeue(job_of(double), body={"args": [5], "kwargs": {}})
    send_event(job_of(declared.patient), "go")
    run_due()
    assert value(result) == [10, None]


def test_a_dead_parent_hears_of_it_when_it_is_replayed():
    result = declared.middle.enqueue(1)
    broken.add(1)
    run_all()
    broken.clear()
    queue.requeue(job_of(double))
    run_due()
    queue.requeue(result.id)
    run_due()
    assert (value(result), calls) == (2, [1, 1])


def test_replaying_a_done_workflow_starts_afresh(define):
    @define
    def flow():
        return [workflow.step("a", note, "a"), workflow.run("b", double, 1), workflow.wait_event("c")]

    result = flow.enqueue()
    for payload in (1, 2):
        run_due()
        assert send_event(result.id, "c", payload)
        run_due()
        assert value(result) == ["a", 2, payload]
        queue.requeue(result.id)
    assert calls == ["a", 1, "a", 1]


def test_retention_and_purges_leave_what_a_workflow_needs(family, settings):
    settings.PLAXQUEUE = {"RETENTION": {"done": "0s"}}
    run_due()
    assert (queue.purge("done"), queue.select("done").discard()) == (0, 0)
    queue.cancel(family.id)
    assert queue.select("dead", task=declared.patient.module_path).step("purge").changed == 0
    assert queue.purge("done") == 0
    queue.requeue(family.id)
    settings.PLAXQUEUE = {}
    finish(family)
    queue.purge("done")
    get_queue("later").purge("done")
    assert (Job.objects.count(), Step.objects.count()) == (0, 0)


def test_a_restore_brings_back_steps_children_and_waits(family):
    primitive = get_primitive()
    primitive.snapshot("before")
    finish(family)
    queue.purge("done")
    primitive.restore("before")
    calls.pop()
    finish(family)
    primitive.delete_snapshot("before")
    assert SnapshotStep.objects.count() == 0


def test_a_restore_undoes_later_steps_and_keeps_a_sleeps_deadline(define):
    result = define(lambda: [workflow.sleep("nap", "1h"), workflow.step("a", note, "a")]).enqueue()
    run_due()
    get_primitive().snapshot("asleep")
    queue.cancel(result.id)
    WaitCheck.objects.all().delete()
    get_primitive().restore("asleep")
    assert run_due().done == 0
    advance("1h")
    assert run_due().done == 1


def test_a_fork_has_children_of_its_own(family):
    fork = get_primitive().fork("copy")
    fork.snapshot("kept")
    theirs = [fork.queue("default"), fork.queue("later")]
    send_event(job_of(declared.patient, primitive_id=fork.id), "go", "in the fork")
    run_due(*theirs)
    assert Job.objects.get(id=job_of(declared.flow, primitive_id=fork.id)).result == [2, "in the fork", 4]
    assert queue.get(family.id).waiting_for == "all"
    fork.delete()
    assert SnapshotStep.objects.count() == 0
    assert not Step.objects.exclude(job_id__in=Job.objects.values("id")).exists()
    calls.pop()
    finish(family)


def test_in_a_fork_new_children_and_old_failures_are_the_forks(define):
    @define
    def flow():
        [failed] = workflow.gather("old", [call(double, 1)], return_exceptions=True)
        workflow.sleep("nap", "1h")
        return [failed.failures[0].id, workflow.run("new", declared.adouble, 2)]

    broken.add(1)
    flow.enqueue()
    run_all()
    fork = get_primitive().fork("copy")
    advance("1h")
    run_due(fork.queue("default"))
    copy = Job.objects.get(id=job_of(flow, primitive_id=fork.id))
    assert copy.result == [job_of(double, primitive_id=fork.id), 4]
