"""step(), atomic_step() and each()."""

from datetime import date
from decimal import Decimal
from functools import partial
from uuid import UUID, uuid4

import pytest
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.transaction import TransactionManagementError

from django_plaxqueue import current_job, get_queue, handler, job_options, workflow
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import Job, Step
from django_plaxqueue.testing import advance, run_due
from django_plaxqueue.workflow import context
from tests.workflows.declared import Receipt, broken, calls, double, note
from tests.workflows.harness import queue, run_all, value


def retry():
    advance("1h")
    run_due()


def test_a_retry_repeats_only_the_step_that_raised(define):
    @define
    def flow():
        return [workflow.step("one", double.func, 1), workflow.step("two", double.func, n=2)]

    broken.add(2)
    result = flow.enqueue()
    with pytest.raises(ValueError, match="2 is broken"):
        run_due()
    broken.clear()
    retry()
    assert (value(result), calls, result.attempts) == ([2, 4], [1, 2, 2], 2)


def test_an_async_workflow_takes_functions_of_both_kinds(define):
    async def anote(what):
        return note(what)

    @define
    async def flow():
        found = [await workflow.astep("async", anote, "a"), await workflow.astep("sync", note, "b")]
        found.append(await workflow.astep("lambda", lambda: anote("c")))
        await workflow.aatomic_step("atomic", lambda: Group.objects.create(name="once").name)
        await workflow.asleep("nap", "1m")
        return found

    result = flow.enqueue()
    run_due()
    retry()
    assert (value(result), calls, Group.objects.count()) == (["a", "b", "c"], ["a", "b", "c"], 1)


def test_every_run_sees_the_same_typed_results(define):
    def charge(total) -> Receipt:
        return Receipt(uuid4(), Decimal(total))

    def due() -> date | None:
        return None

    @define
    def flow():
        steps = {"typed": partial(charge, "1.50"), "none": due, "plain": lambda: {1: (2, "\0\n")}}
        note([workflow.step(*step) for step in steps.items()])
        workflow.sleep("nap", "1m")

    flow.enqueue()
    run_due()
    retry()
    first, later = calls
    assert first == later == [Receipt(first[0].id, Decimal("1.50")), None, {"1": [2, "\0\n"]}]
    assert isinstance(first[0].id, UUID)


@pytest.mark.parametrize(
    ("result", "advice"),
    [(uuid4(), "annotate it"), (Group(), "Pass the Group's pk"), ("x" * 70_000, "limit")],
)
def test_a_result_that_cannot_be_stored_does_not_repeat_its_work(define, result, advice):
    job = define(lambda: workflow.step("charge", note, result)).enqueue()
    with pytest.raises(TypeError, match=f"step 'charge'.*{advice}"):
        run_due()
    assert queue.get(job.id).status == "dead"


def test_an_atomic_step_commits_its_writes_with_its_result(define):
    def create():
        Group.objects.create(name=str(len(calls)))
        return double.func(1)

    @define
    def flow():
        workflow.atomic_step("create", create)
        workflow.sleep("nap", "1m")

    broken.add(1)
    result = flow.enqueue()
    run_all()
    assert (Group.objects.count(), Step.objects.count()) == (0, 0)
    broken.clear()
    retry()
    retry()
    assert (value(result), list(Group.objects.values_list("name", flat=True))) == (None, ["1"])


@pytest.mark.parametrize("step", [workflow.step, workflow.atomic_step])
def test_a_run_that_lost_its_lease_stores_nothing_and_does_no_more(define, step):
    @define
    def flow():
        def lose():
            Job.objects.filter(id=current_job().id).update(token="another's")

        try:
            step("first", lose)
        except Exception:
            note("caught")
        finally:
            queue.hold()
            workflow.step("second", note, "second")

    flow.enqueue()
    run_due()
    assert (calls, Step.objects.count()) == ([], 0)


def test_a_deploy_may_add_drop_and_reorder_steps(define):
    def version(*names):
        return define(
            lambda: [workflow.sleep(n, "1m") if n == "nap" else workflow.step(n, note, n) for n in names]
        )

    result = version("a", "b", "dropped", "nap", "c").enqueue()
    run_due()
    version("added", "b", "c", "nap", "a")
    retry()
    assert (value(result), calls) == (["added", "b", "c", None, "a"], ["a", "b", "dropped", "added", "c"])


def test_a_step_cannot_change_its_kind(define):
    define(lambda: workflow.sleep("x", "1m")).enqueue()
    run_due()
    define(lambda: workflow.step("x", note, 1))
    with pytest.raises(InvalidArgument, match=r"begun by sleep\(\), and is now step\(\). Rename it"):
        retry()


async def coroutine():
    pass


def inside_transaction(function, *args):
    with transaction.atomic():
        function(*args)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (lambda: [workflow.step("x", int) for _ in "12"], InvalidArgument, 'number them, as in f"x-{n}"'),
        (lambda: [workflow.step(n, int) for n in range(6)], InvalidArgument, "may have 5 steps"),
        (lambda: workflow.step("", int), InvalidArgument, "A step's name must be"),
        (lambda: workflow.step("x", double, 1), InvalidArgument, r"use workflow.run\(\)"),
        (lambda: workflow.step("x", coroutine), TypeError, "its work never ran"),
        (lambda: workflow.sleep("x", 5), InvalidArgument, "needs a unit"),
        (lambda: workflow.each("x", [1]), InvalidArgument, "takes a queryset"),
        (lambda: workflow.each("x", Group.objects.all()[:1]), InvalidArgument, "cannot take a slice"),
        (partial(inside_transaction, workflow.step, "x", int), TransactionManagementError, "'x' is inside"),
        (partial(inside_transaction, workflow.sleep, "x", "1s"), TransactionManagementError, "'x' is inside"),
        (partial(inside_transaction, workflow.run, "x", double, 1), TransactionManagementError, "is inside"),
        (lambda: workflow.atomic_step("a", workflow.wait_event, "x"), TransactionManagementError, "'x' is"),
    ],
)
def test_what_is_refused(define, monkeypatch, code, error, message):
    monkeypatch.setattr(context, "MAX_STEPS", 5)
    define(code).enqueue()
    with pytest.raises(error, match=message):
        run_due()


def test_a_handler_is_a_workflow_too_but_not_for_a_batch(db, no_handlers):
    @handler("orders", on_success="delete")
    def one(job):
        workflow.step("note", note, job.body)
        note(workflow.run("child", double, job.body))

    @handler("many", batch=5)
    def many(jobs):
        workflow.step("x", int)

    get_queue("orders").send(4)
    run_due()
    assert (calls, Step.objects.count()) == ([4, 4, 8], 0)
    get_queue("many").send(1)
    with pytest.raises(InvalidArgument, match="A batch handler cannot be a workflow"):
        run_due()


@pytest.mark.parametrize("begin", [lambda: workflow.step("x", int), lambda: workflow.sleep("x", "2m")])
def test_a_workflow_that_has_begun_does_not_expire(define, begin):
    flow = define(lambda: [begin(), double.func(1)])
    broken.add(1)
    with job_options(expires="1m"):
        result = flow.enqueue()
    run_all()
    broken.clear()
    retry()
    assert value(result)[1] == 2


@pytest.fixture
def groups(db):
    return [group.pk for group in Group.objects.bulk_create(Group(name=n) for n in range(250))]


def visit(pk):
    double.func(pk)


@pytest.mark.parametrize("kind", ["instances", "values", "async"])
def test_each_goes_on_from_the_row_that_failed(define, groups, kind):
    def instances():
        for group in workflow.each("groups", Group.objects.order_by("-name")):
            visit(group.pk)
            group.delete()
        workflow.sleep("nap", "1m")

    def values():
        for name in workflow.each("groups", Group.objects.values_list("name", flat=True)):
            visit(groups[int(name)])
        workflow.sleep("nap", "1m")

    async def in_async():
        async for group in workflow.aeach("groups", Group.objects.all()):
            visit(group.pk)
        await workflow.asleep("nap", "1m")

    result = define({"instances": instances, "values": values, "async": in_async}[kind]).enqueue()
    broken.add(groups[130])
    run_all()
    broken.clear()
    retry()
    Group.objects.create(name="after the loop")
    retry()
    assert (value(result), calls) == (None, groups[:131] + groups[130:])


def test_each_skips_none_of_the_rows_that_a_join_gives_for_one_key(define):
    User.objects.create(username="sam").groups.set(Group.objects.create(name=name) for name in "abc")

    @define
    def flow():
        for name in workflow.each("memberships", User.objects.values_list("groups__name", flat=True)):
            if note(name) and len(calls) == 2:
                raise ConnectionError

    result = flow.enqueue()
    run_all()
    retry()
    value(result)
    assert sorted(calls[2:]) == ["a", "b", "c"]


def test_each_goes_by_key_over_a_reversed_queryset(define, groups):
    rows = Group.objects.order_by("name").reverse()
    result = define(lambda: [group.pk for group in workflow.each("groups", rows)]).enqueue()
    run_due()
    assert value(result) == groups


def test_each_stores_no_place_for_work_that_could_be_rolled_back(define, groups):
    @define
    def flow():
        workflow.gather(
            "all", (workflow.call(double, row.pk) for row in workflow.each("rows", Group.objects.all()))
        )

    flow.enqueue()
    with pytest.raises(TransactionManagementError, match="calls of gather"):
        run_due()
    assert (Job.objects.count(), Step.objects.count()) == (1, 0)


def test_functions_that_share_their_code_keep_their_own_types(define):
    def reader(kind):
        def read() -> kind:
            return kind("1")

        return read

    flow = define(lambda: [repr(workflow.step(kind.__name__, reader(kind))) for kind in (Decimal, str)])
    result = flow.enqueue()
    run_due()
    assert value(result) == ["Decimal('1')", "'1'"]


def test_a_wait_inside_each_keeps_the_place(define, groups):
    @define
    def flow():
        for group in workflow.each("groups", Group.objects.all()):
            if note(group.pk) == groups[7]:
                workflow.sleep(f"nap-{group.pk}", "1m")

    flow.enqueue()
    run_due()
    retry()
    assert calls == groups[:8] + groups[7:]
