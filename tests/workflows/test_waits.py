"""sleep(), wait_event() and send_event()."""

import asyncio
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from django_plaxqueue import audit_entries, get_primitive, job_options, workflow
from django_plaxqueue.client.events import asend_event, send_event
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument, NotFound
from django_plaxqueue.models import Step, WaitCheck
from django_plaxqueue.testing import advance, run_due
from tests.tasks.conftest import heard  # noqa: F401
from tests.workflows import declared
from tests.workflows.declared import calls, keyed, note, patient
from tests.workflows.harness import queue, value

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("length", [lambda: "1h", lambda: timezone.now() + timedelta(hours=1)])
def test_a_sleep_holds_nothing_and_is_no_backlog(define, length, heard):  # noqa: F811
    result = define(lambda: workflow.sleep("nap", length())).enqueue()
    run_due()
    job, [stats] = queue.get(result.id), get_primitive().queues()
    assert (job.status, job.waiting_for, job.attempts, job.lease_until) == ("ready", "nap", 0, None)
    assert (queue.count(), stats.delayed, stats.waiting, stats.oldest_ready_at) == ((0, 0), 0, 1, None)
    result.refresh()
    assert (result.status, result.errors, bool(result.started_at)) == ("RUNNING", [], True)

    advance("59m")
    assert run_due().done == 0
    advance("2m")
    assert run_due().done == 1
    assert (queue.get(result.id).waiting_for, queue.get(result.id).attempts) == (None, 1)
    assert [name for name, *_ in heard].count("finished") == 1
    assert WaitCheck.objects.count() == 0


def test_except_exception_does_not_catch_a_wait_and_catching_it_anyway_changes_nothing(define):
    @define
    def flow():
        with suppress(BaseException), suppress(Exception):
            workflow.sleep("nap", "1h")
            note("after the sleep")
        with suppress(BaseException):
            workflow.step("next", note, "next")

    result = flow.enqueue()
    run_due()
    assert (queue.get(result.id).waiting_for, calls) == ("nap", [])


class Recorder:
    @contextmanager
    def around(self, job):
        try:
            yield
        except BaseException:
            note("failed")
            raise
        note("fine")


def test_middleware_sees_no_failure_even_through_a_task_group(define, settings):
    settings.PLAXQUEUE = {"MIDDLEWARE": [f"{__name__}.Recorder"]}

    @define
    async def flow():
        async with asyncio.TaskGroup() as group:
            group.create_task(workflow.asleep("one", "1m"))
            group.create_task(workflow.asleep("two", "1m"))

    result = flow.enqueue()
    for _ in range(3):
        run_due()
        advance("1m")
    assert (value(result), calls) == (None, ["fine"] * 3)


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("payload", [None, {"postcode": "N1\0"}])
def test_the_first_event_of_a_name_wins(early, payload):
    result = patient.enqueue()
    if not early:
        run_due()
    assert [send_event(result.id, "go", payload), send_event(result.id, "go", "second")] == [True, False]
    run_due()
    assert value(result) == payload
    assert send_event(result.id, "late") is False


def test_another_event_does_not_run_the_workflow(define):
    result = define(lambda: [note("run"), workflow.wait_event("go"), workflow.wait_event("other")]).enqueue()
    run_due()
    send_event(result.id, "other", 2)
    run_due()
    assert calls == ["run"]
    send_event(result.id, "go", 1)
    run_due()
    assert (value(result), calls) == (["run", 1, 2], ["run", "run"])
    actions = [entry.action for entry in audit_entries(job_id=result.id)]
    assert (actions.count("send_event"), actions.count("wait"), actions.count("wake")) == (2, 1, 1)


def test_an_event_is_part_of_the_senders_transaction():
    result = patient.enqueue()
    run_due()
    with transaction.atomic():
        send_event(result.id, "go")
        transaction.set_rollback(True)
    run_due()
    assert queue.get(result.id).waiting_for == "go"


@pytest.mark.parametrize(("sent_after", "expected"), [("59m", "yes"), ("61m", "timed out")])
def test_an_event_counts_by_when_it_was_sent_and_a_timeout_stays_one(define, sent_after, expected):
    @define
    def flow():
        try:
            note(workflow.wait_event("approved", timeout="1h"))
        except TimeoutError:
            note("timed out")
        workflow.sleep("nap", "1d")

    result = flow.enqueue()
    run_due()
    advance(sent_after)
    send_event(result.id, "approved", "yes")
    for _ in range(2):
        advance("2d")
        run_due()
    assert calls == [expected, expected]


def test_the_async_forms(define):
    @define
    async def flow(id):
        await asend_event(id, "go", "from async")
        return await workflow.await_event("never", timeout="1s")

    other = patient.enqueue()
    flow.enqueue(other.id)
    run_due()
    assert value(other) == "from async"
    advance("1s")
    with pytest.raises(TimeoutError, match="'never' did not come in time"):
        run_due()


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    "wait",
    [
        lambda: workflow.asleep("wait", "1h"),
        lambda: workflow.await_event("wait", "1h"),
        lambda: workflow.arun("wait", declared.adouble, 1),
        lambda: workflow.astep("outer", workflow.asleep, "wait", "1h"),
    ],
)
def test_a_wait_does_not_lose_a_step_that_runs_beside_it(define, wait, order):
    async def charge():
        declared.note("charge")
        await asyncio.sleep(0.05)

    @define
    async def flow():
        await asyncio.gather(*order([workflow.astep("charge", charge), wait()]))

    result = flow.enqueue()
    run_due()
    send_event(result.id, "wait")
    advance("1h")
    run_due()
    assert (value(result), declared.calls) == (None, ["charge"])


def test_bad_events_are_refused(django_assert_num_queries):
    result = patient.enqueue()
    with django_assert_num_queries(0):
        for args, error in [
            ((result.id, ""), InvalidArgument),
            ((result.id, "go", object()), InvalidArgument),
            ((result.id, "go", "x" * 70_000), BodyTooLarge),
            (("one", "go"), InvalidArgument),
        ]:
            with pytest.raises(error):
                send_event(*args)
    for id in (10**9, result.id[:-32] + "0" * 32):
        with pytest.raises(NotFound):
            send_event(id, "go")
    assert Step.objects.count() == 0


def test_a_workflow_keeps_its_concurrency_key_while_it_waits():
    with job_options(concurrency_key="k"):
        first = patient.enqueue()
    second = keyed.enqueue("k")
    run_due()
    assert queue.get(second.id).status == "ready"
    send_event(first.id, "go")
    run_due()
    assert value(second) == "k"


def test_a_debounced_send_leaves_a_waiting_workflow_alone():
    first = declared.debounced_flow.enqueue(1)
    run_due()
    second = declared.debounced_flow.enqueue(2)
    for _ in range(2):
        advance("1h")
        run_due()
    assert (value(first), value(second)) == (1, 2)


def test_the_jobs_own_timeout_is_not_taken_for_an_events():
    declared.overruns.enqueue()
    with pytest.raises(TimeoutError, match="ran past its timeout"):
        run_due()
    assert calls == []


def test_a_wait_that_is_over_becomes_backlog_in_a_queue_that_nobody_serves():
    result = patient.enqueue()
    run_due()
    send_event(result.id, "go")
    advance("1m")
    run_due("another")
    assert (queue.count().visible, queue.get(result.id).waiting_for) == (1, None)
