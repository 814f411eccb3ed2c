"""Workflows under real workers, with the races and kills that they must outlast."""

import signal

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models.functions import Now

from django_plaxqueue import enqueue_many, get_primitive, job_options
from django_plaxqueue.client.events import send_event
from django_plaxqueue.models import Job, Step, WaitCheck
from tests.primitives.conftest import in_thread, left_open  # noqa: F401
from tests.waiting import wait_until
from tests.workflows import site
from tests.workflows.harness import outcome, queue, wait_at

pytestmark = pytest.mark.slow

STRICT = {"DATABASES": {"default": {"OPTIONS": {"options": "-c default_transaction_isolation=serializable"}}}}


def children(**filters):
    return Job.objects.filter(gather_id__isnull=False, **filters)


def test_every_call_on_a_thread_on_the_loop_and_in_a_process(fleet, journal):
    results = [task.enqueue(n) for n, task in enumerate([site.on_thread, site.on_loop, site.isolated])]
    worker = fleet.start()
    for result in results:
        wait_at(result, "go")
        send_event(result.id, "go", "went")
    assert [outcome(result) for result in results] == [["step", 3, 4, "went", []]] * 3
    assert (len(journal.find("step")), Group.objects.count(), len(journal.find("child"))) == (3, 3, 6)
    assert [result.attempts for result in results] == [1, 1, 1]
    worker.stop()
    assert "WARNING" not in worker.log
    assert "Traceback" not in worker.log


def test_a_fan_in_happens_once_when_the_last_children_end_together(fleet, journal):
    for _ in range(2):
        fleet.serve("--concurrency", 8)
    results = enqueue_many(site.fan, [{"count": 2, "gate": "gate", "failures": 1}] * 4)
    journal.wait_for("child", 8)
    journal.open()
    results += enqueue_many(site.fan, [{"count": 3}] * 100)
    assert [outcome(result) for result in results] == [1] * 4 + [3] * 100
    assert (len(journal.find("fan-in")), len(journal.find("child"))) == (104, 316)


def test_a_child_that_ends_in_an_open_transaction_is_not_missed(fleet, journal, left_open):  # noqa: F811
    result = site.fan.enqueue(2, gate="gate")
    queue.configure(max_in_flight=1)
    fleet.start()
    journal.wait_for("child")
    with left_open(lambda: queue.cancel(children(status="ready").get().id)):
        journal.open()
        wait_until(lambda: queue.get(result.id).progress["done"] == 1)
        assert (queue.get(result.id).waiting_for, WaitCheck.objects.count()) == ("all", 0)
    wait_until(lambda: "cancelled" in (queue.get(result.id).last_error or ""))


def test_an_event_that_commits_after_the_wait_began_is_not_missed(fleet, left_open):  # noqa: F811
    result = site.deployed.enqueue()
    with left_open(lambda: send_event(result.id, "go", "went")):
        fleet.burst()
        assert queue.get(result.id).waiting_for == "go"
    fleet.burst()
    assert outcome(result)[-1] == "went"


def test_a_parent_that_is_killed_while_it_enqueues_leaves_no_child(fleet, journal):
    result = site.killed_while_enqueuing.enqueue(2100)
    fleet.start()
    assert outcome(result) == sum(range(2100))
    assert (journal.is_open("killed"), children().count(), len(journal.find("child"))) == (True, 2100, 2100)


def test_no_child_starts_before_its_parent_waits(fleet, journal):
    result = site.slow_to_enqueue.enqueue()
    fleet.start(patch={"django_plaxqueue.workflow.tasks.CHUNK": 1})
    journal.wait_for("enqueued one")
    assert outcome(site.child.enqueue(0)) == 0
    assert [entry.n for entry in journal.find("child")] == [0]
    journal.open()
    assert outcome(result) == 3


def test_async_code_reads_many_results(fleet):
    fleet.start()
    assert outcome(site.async_fan.enqueue(2100)) == sum(range(2100))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_an_atomic_step_is_there_once_after_a_kill_or_a_freeze(fleet, journal, fault):
    result, first = site.gated.enqueue("gate"), fleet.start("--lease", "500ms")
    journal.wait_for("wrote")
    first.signal_group(fault)
    journal.open()
    fleet.start()
    assert outcome(result) == "after"
    if fault == signal.SIGSTOP:
        first.signal_group(signal.SIGCONT)
        first.stop()
    assert [len(journal.find(name)) for name in ("before", "wrote", "after")] == [1, 2, 1]
    assert Group.objects.count() == 1


def test_an_atomic_step_outlasts_renewals_at_serializable(fleet, journal):
    result = site.gated.enqueue("gate")
    worker = fleet.start("--lease", "300ms", settings=STRICT)
    journal.wait_for("wrote")
    wait_until(lambda: Job.objects.filter(lease_until__lt=Now()).exists())
    journal.open()
    assert (outcome(result), Group.objects.count(), len(journal.find("wrote"))) == ("after", 1, 1)
    worker.stop()


def test_a_locked_job_holds_up_no_other_jobs_steps(fleet, journal, left_open):  # noqa: F811
    fleet.start()
    held = site.held_step.enqueue("gate")
    journal.wait_for("held")
    with left_open(lambda: list(Job.objects.select_for_update())):
        journal.open()
        assert outcome(site.five_steps.enqueue()) is None
        assert not Step.objects.filter(name="held").exists()
    assert (outcome(held), len(journal.find("held"))) == ("held", 1)


def test_a_timeout_that_was_caught_stays_one(fleet, journal):
    fleet.start()
    result = site.approval.enqueue()
    wait_at(result, "go")
    with transaction.atomic():
        send_event(result.id, "approved", "too late")
        send_event(result.id, "go")
    assert (outcome(result), [entry.answer for entry in journal.find("answer")]) == (
        "timed out",
        ["timed out"] * 2,
    )


def test_a_deploy_adds_and_reorders_steps_while_a_workflow_waits(fleet, journal):
    result = site.deployed.enqueue()
    fleet.burst()
    send_event(result.id, "go", "went")
    journal.open("deployed")
    fleet.burst()
    assert outcome(result) == ["added", "b", "went", "a"]
    assert [len(journal.find(name)) for name in ("a", "b", "added")] == [1, 1, 1]


def test_retention_a_restore_and_a_fork_leave_a_workflow_whole(fleet, journal):
    result, primitive = site.on_thread.enqueue(1), get_primitive()
    worker = fleet.start(settings={"PLAXQUEUE": {"RETENTION": {"done": "0s"}}})
    wait_at(result, "go")
    worker.stop()
    assert (queue.purge("done"), children().count()) == (0, 3)
    primitive.snapshot("waiting")
    fork = primitive.fork("copy")
    queue.discard(result.id)
    assert queue.purge("done") == 3
    primitive.restore("waiting")
    for job in Job.objects.filter(waiting_for="go"):
        send_event(job.id, "go", job.primitive_id == fork.id)
    fleet.burst("--group", "*")
    assert outcome(result) == ["step", 3, 4, False, []]
    assert Job.objects.get(primitive_id=fork.id, gather_id=None).result == ["step", 3, 4, True, []]
    assert len(journal.find("child")) == 2


def test_a_cancel_stops_running_grandchildren_and_a_replay_resumes_them(fleet, journal):
    fleet.start()
    result = site.above_fan.enqueue(gate="gate")
    journal.wait_for("child", 2)
    queue.cancel(result.id)
    assert list(Job.objects.values_list("error_type", flat=True)) == ["cancelled"] * 4
    journal.open()
    queue.requeue(result.id)
    assert (outcome(result), Job.objects.count(), len(journal.find("fan-in"))) == (1, 4, 1)


def test_a_dead_child_is_replayed_and_its_parent_hears(fleet, journal):
    queue.configure(max_in_flight=1)
    fleet.start()
    result = site.fan.enqueue(2, gate="gate")
    journal.wait_for("child")
    queue.cancel(second := children(status="ready").get().id)
    queue.requeue(second)
    journal.open()
    assert outcome(result) == 1


@pytest.mark.parametrize("limit", ["worker", "queue", "tenant"])
def test_a_parent_does_not_hold_the_place_that_its_children_need(fleet, limit):
    if limit != "worker":
        queue.configure(max_in_flight=1, tenant="*" if limit == "tenant" else None)
    fleet.start("--concurrency", 1 if limit == "worker" else 4)
    with job_options(tenant="acme" if limit == "tenant" else None):
        result = site.above_fan.enqueue()
    assert outcome(result) == 1
    assert set(Job.objects.values_list("tenant", flat=True)) == {"acme" if limit == "tenant" else None}


@pytest.mark.parametrize(("fault", "again_from"), [(signal.SIGTERM, 151), (signal.SIGKILL, 100)])
def test_a_backfill_outlasts_a_deploy_and_a_kill(fleet, journal, fault, again_from):
    Group.objects.bulk_create(Group(name=n) for n in range(200))
    result = site.backfill.enqueue("150")
    first = fleet.start("--lease", "500ms", patch={"django_plaxqueue.workflow.iteration.SECONDS": 60})
    journal.wait_for("row", name="150")
    first.signal_group(fault)
    first.wait(30)
    journal.open()
    fleet.burst() if fault == signal.SIGTERM else fleet.start()
    outcome(result)
    assert [int(entry.name) for entry in journal.find("row")] == [*range(151), *range(again_from, 200)]
    assert result.attempts == (1 if fault == signal.SIGTERM else 2)


def test_steps_of_jobs_side_by_side_share_statements_and_a_connection(fleet, journal):
    enqueue_many(site.five_steps, [()] * 300)
    fleet.burst("--concurrency", 32, patch={"tests.worker.site.probes.NOTE_STATEMENTS": True})
    assert (Step.objects.count(), Job.objects.filter(status="done").count()) == (1500, 300)
    assert len(journal.find("statement", thread="plaxqueue-steps")) < 900
    assert len(journal.find("connected")) < 10
