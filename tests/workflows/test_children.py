"""run() and gather()."""

import json
import pickle
from decimal import Decimal
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group

from django_plaxqueue import create_primitive, drain, get_queue, job_options, workflow
from django_plaxqueue.backend.framework import Task
from django_plaxqueue.errors import AlreadyExists, InvalidArgument
from django_plaxqueue.models import Job, Step
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Request
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.store.jobs.settle import Outcome, settle
from django_plaxqueue.store.workflows.children import PAGE
from django_plaxqueue.testing import advance, run_due
from django_plaxqueue.workflow import ChildFailed, call, tasks
from tests.tasks.conftest import heard  # noqa: F401
from tests.tasks.site import BACKEND, TASKS
from tests.workflows import declared
from tests.workflows.declared import Receipt, broken, calls, double, later, note
from tests.workflows.harness import queue, run_all, value

pytestmark = pytest.mark.django_db


def children():
    return list(Job.objects.filter(gather_id__isnull=False).order_by("id"))


def test_results_come_in_order_with_their_types_and_the_parent_resumes_once(define):
    id = uuid4()

    def made():
        note("iterated")
        yield from [
            call(declared.bill, id, total=Decimal(2)),
            call(declared.adouble, 2),
            call(declared.middle, 3),
        ]

    @define
    def flow():
        note("run")
        note(workflow.gather("all", made()))

    flow.enqueue()
    run_due()
    assert calls == ["run", "iterated", 3, "run", [Receipt(id, Decimal(4)), 4, 6]]


def test_a_chain_and_no_calls_in_async_code(define):
    @define
    async def flow():
        assert await workflow.agather("none", []) == []
        return await workflow.arun("b", double, await workflow.arun("a", declared.adouble, 1))

    result = flow.enqueue()
    run_due()
    assert (value(result), calls) == (4, [2])


def test_it_waits_for_retries_and_shows_how_many_have_ended(define):
    result = define(lambda: workflow.gather("all", [call(double, 1), call(declared.flaky, 2)])).enqueue()
    run_all()
    job = queue.get(result.id)
    assert (job.waiting_for, job.progress) == ("all", {"done": 1, "total": 2, "message": None})
    advance("1m")
    run_due()
    assert value(result) == [2, 2]


def test_progress_over_more_children_than_are_counted(define):
    each = [call(double if n < 5 else later, n) for n in range(1200)]
    result = define(lambda: workflow.gather("all", each)).enqueue()
    run_due("default")
    assert queue.get(result.id).progress == {"done": 5, "total": 1200, "message": None}


def test_every_way_for_a_child_to_fail(define):
    @define
    def flow():
        with job_options(expires="1h"):
            each = [
                call(double, 0),
                call(double, 1),
                *(call(later, n) for n in (2, 3, 4)),
                call(declared.huge),
            ]
            workflow.gather("all", each)

    broken.add(1)
    get_queue("later").hold()
    result = flow.enqueue()
    run_all()
    ids = [child.id for child in sorted(children(), key=lambda child: child.position)]
    get_queue("later").cancel(ids[2])
    get_queue("later").discard(ids[3])
    advance("2h")
    kinds = ["builtins.ValueError", "cancelled", "discarded", "expired", "result not stored"]
    with pytest.raises(ChildFailed, match=rf"Child 1 \(job {ids[1]}\).*1 is broken. So did 4 more") as caught:
        run_due()
    failures = caught.value.failures
    assert [(f.position, f.id, f.error_type) for f in failures] == list(
        zip(range(1, 6), ids[1:], kinds, strict=True)
    )
    assert failures[0].error.endswith("ValueError: 1 is broken")
    assert pickle.loads(pickle.dumps(caught.value)).failures == failures
    result.refresh()
    assert (result.status, result.attempts, result.errors[-1].exception_class) == ("FAILED", 1, ChildFailed)


def test_a_failure_that_was_caught_stays_one(define):
    @define
    def flow():
        found = workflow.gather("all", [call(double, 1), call(double, 2)], return_exceptions=True)
        note([each.failures[0].position if isinstance(each, ChildFailed) else each for each in found])
        workflow.sleep("nap", "1m")

    broken.add(2)
    flow.enqueue()
    run_all()
    broken.clear()
    queue.requeue(children()[1].id)
    queue.discard(children()[0].id)
    advance("1m")
    run_due()
    assert calls == [1, 2, [2, 1], 2, [2, 1]]


def end_children(action, **fields):
    """In batches. Running thousands one by one would take seconds."""
    address = get_queue("later")._address()
    while rows := claim(address, Request(1000, 60, tasks=True)).rows:
        outcomes = [
            Outcome(
                row[AT["id"]], row[AT["token"]], result=str(json.loads(row[AT["body"]])["args"][0]), **fields
            )
            for row in rows
        ]
        settle(address, action, outcomes)


MANY = 2 * PAGE + 3


def many():
    return (call(later, n) for n in range(MANY))


def check_results(found):
    assert (len(found), found[0], found[-1], found[PAGE - 1 : PAGE + 1]) == (MANY, 0, 2002, [999, 1000])
    assert (found == list(range(MANY)), found == [], isinstance(found, list)) == (True, False, False)
    with pytest.raises(IndexError):
        found[MANY]
    return sum(found)


async def many_in_async():
    return check_results(await workflow.agather("all", many()))


@pytest.mark.parametrize("code", [lambda: check_results(workflow.gather("all", many())), many_in_async])
def test_many_results_are_read_in_pages(define, code):
    result = define(code).enqueue()
    run_due("default")
    end_children("ack")
    run_due()
    assert value(result) == sum(range(MANY))


def test_many_failures_are_read_in_pages(define, caplog):
    caplog.set_level("CRITICAL", "django_plaxqueue")
    define(lambda: workflow.gather("all", many())).enqueue()
    run_due("default")
    end_children("dead_letter", error="no")
    with pytest.raises(ChildFailed, match="So did 2,002 more") as caught:
        run_due()
    failures = caught.value.failures
    assert ([each.position for each in failures], isinstance(failures, list)) == (list(range(MANY)), False)


class Tracing:
    def on_send(self, meta):
        meta["trace"] = "t"


def test_a_child_is_sent_like_any_task(define, settings, heard):  # noqa: F811
    settings.PLAXQUEUE = {"MIDDLEWARE": [f"{__name__}.Tracing"]}
    flow = define(lambda: workflow.run("child", later.using(priority=3), 1))
    with job_options(tenant="acme"):
        flow.enqueue()
    run_due()
    [child] = children()
    assert (child.tenant, child.meta, child.queue, child.priority) == ("acme", {"trace": "t"}, "later", 3)
    assert [name for name, *_ in heard].count("enqueued") == 2


def test_each_child_has_the_options_of_the_block_that_made_its_call(define):
    def each():
        for tenant in ("a", "b", None):
            with job_options(tenant=tenant):
                yield call(double, 1)
        yield call(double, 1)

    flow = define(lambda: workflow.gather("all", each()))
    with job_options(tenant="parent"):
        flow.enqueue()
    run_due()
    assert [child.tenant for child in children()] == ["a", "b", None, "parent"]


@pytest.mark.parametrize("task", [declared.deduped, declared.debounced])
def test_a_child_is_never_merged_with_another_job(define, task):
    result = define(lambda: workflow.gather("all", [call(task, 1), call(task, 2)])).enqueue()
    run_due()
    assert value(result) == [1, 2]


def with_key(task):
    return lambda: workflow.run("child", task, "k")


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (with_key(declared.keyed), InvalidArgument, "concurrency key 'k'.*could never start"),
        (with_key(declared.above_keyed), InvalidArgument, "concurrency key 'k'.*could never start"),
        (lambda: workflow.run("x", double.using(backend="other"), 1), InvalidArgument, "on database 'other'"),
        (
            lambda: workflow.run("x", double.using(backend="dummy"), 1),
            InvalidArgument,
            "not PlaxQueueBackend",
        ),
        (lambda: workflow.run("x", note, 1), InvalidArgument, r"For a plain function, use step\(\)"),
        (lambda: workflow.gather("x", call(double, 1)), InvalidArgument, "takes an iterable"),
        (lambda: workflow.gather("x", [call(double, 1), double]), InvalidArgument, "Call 1 must be made by"),
        (lambda: workflow.gather("x", [call(double, 1), call(double)]), TypeError, "In call 1"),
        (lambda: workflow.gather("x", [call(double, Group())]), TypeError, "Pass the Group's pk"),
        (lambda: workflow.gather("x", [call(double, 1)] * 4), InvalidArgument, "up to 3 calls"),
        (
            lambda: workflow.gather("x", [call(declared.once, 1)] * 2),
            AlreadyExists,
            "Call 1.*idempotency_key",
        ),
    ],
)
def test_what_is_refused_enqueues_nothing(define, settings, monkeypatch, code, error, message):
    monkeypatch.setattr(tasks, "MAX_CHILDREN", 3)
    monkeypatch.setattr(tasks, "CHUNK", 1)
    settings.TASKS = TASKS | {
        "other": {"BACKEND": BACKEND, "OPTIONS": {"database": "other"}},
        "dummy": {"BACKEND": f"{Task.__module__.removesuffix('.base')}.backends.dummy.DummyBackend"},
    }
    flow = define(code)
    with job_options(concurrency_key="k"):
        flow.enqueue()
    with pytest.raises(error, match=message):
        run_due()
    assert {child.task for child in children()} <= {declared.above_keyed.module_path}


def test_a_child_may_be_in_another_primitive(define, settings):
    other = create_primitive("other")
    settings.TASKS = TASKS | {"other": {"BACKEND": BACKEND, "OPTIONS": {"primitive": "other"}}}
    result = define(lambda: workflow.run("child", double.using(backend="other"), 1)).enqueue()
    other.pause()
    run_due()
    assert (queue.get(result.id).attempts, children()) == (0, [])
    other.resume()
    advance("1s")
    run_due()
    run_due(other.queue("default"))
    run_due()
    assert (value(result), children()[0].primitive_id) == (2, other.id)


def test_outside_a_job_everything_runs_inline():
    Group.objects.create(name="one")
    workflow.sleep("nap", "7d")
    assert workflow.step("x", note, (1,)) == workflow.atomic_step("x", note, (1,)) == [1]
    assert [group.name for group in workflow.each("x", Group.objects.all())] == ["one"]
    assert declared.middle.call(1, 2) == 6
    assert workflow.run("x", declared.adouble, 2) == 4
    assert workflow.run("x", declared.bill, str(id := uuid4()), Decimal(1)) == Receipt(id, Decimal(2))
    broken.add(2)
    with pytest.raises(ChildFailed, match="Child 1 of step 'leaves' failed: ValueError: 2 is broken"):
        declared.middle.call(1, 2)
    with pytest.raises(TimeoutError):
        workflow.wait_event("x", timeout="3d")
    with pytest.raises(InvalidArgument, match="Outside a job no event can come"):
        workflow.wait_event("x")
    assert (Job.objects.count(), Step.objects.count()) == (0, 0)


def test_a_failure_names_the_childs_exception_and_not_the_sql_that_follows_it(define):
    define(lambda: workflow.run("query", declared.bad_query)).enqueue()
    drain()
    assert (
        'failed: ProgrammingError: column "missing" does not exist.' in Job.objects.earliest("id").last_error
    )
