"""Defaults in the backend's OPTIONS, aliases, and job_options()."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.core import checks

from django_plaxqueue import (
    Message,
    create_primitive,
    drain,
    enqueue_many,
    get_queue,
    job_options,
    run_schedule,
    schedule,
    task_options,
)
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument
from django_plaxqueue.models import Job, Schedule
from django_plaxqueue.testing import advance, capture
from tests.schedules.conftest import fresh_process  # noqa: F401
from tests.tasks.declared import afail, echo, fail, flaky, run, sync_user, task
from tests.tasks.site import BACKEND

pytestmark = pytest.mark.django_db
queue = get_queue("default")
LATER = datetime(2100, 1, 1, tzinfo=UTC)


def a_day(attempt):
    return "1d"


@task
@task_options(retries=0, timeout=None)
async def opts_out():
    await asyncio.sleep(0.05)
    raise ValueError


@task
async def hangs():
    await asyncio.Event().wait()


@task
def writes_and_fails():
    Group.objects.create(name="written")
    raise ValueError


@task_options(aliases=["shop.jobs.bill", f"{__name__}.old_name"])
@task
def renamed(number):
    return number + 1


@task
def sends():
    queue.send("from a job", priority=-1, delay="1d")


@pytest.fixture
def defaults(settings):
    def configure(**options):
        settings.TASKS = {"default": {"BACKEND": BACKEND, "OPTIONS": options}}

    return configure


def delay_of(sent):
    job = queue.get(sent.id)
    return job.run_at - job.created_at


def test_defaults_apply_to_a_task_with_no_options(defaults):
    defaults(retries=1, backoff=f"{__name__}.a_day", RETRY_ON=["builtins.OSError"])
    retried, refused = run(fail, "os"), run(fail, "value")
    advance("23h")
    assert (drain().dead, retried.status, refused.status) == (0, "READY", "FAILED")
    advance("1h")
    assert drain().dead == 1


def test_a_task_overrides_only_the_defaults_that_it_names(defaults):
    defaults(retries=20, timeout="10ms", lease="9m")
    assert run(hangs).errors[0].exception_class is TimeoutError
    result = run(opts_out)
    assert (result.status, result.errors[0].exception_class) == ("FAILED", ValueError)
    jobs = [queue.get(each.id) for each in (sync_user.enqueue(1), flaky.enqueue("os", 0))]
    assert [job.max_attempts for job in jobs] == [30, 12]
    assert set(Job.objects.values_list("lease", flat=True)) == {540}


def test_atomic_by_default_leaves_async_tasks_alone(defaults):
    defaults(atomic=True)
    assert (run(writes_and_fails).status, Group.objects.count()) == ("FAILED", 0)
    assert run(afail, "os").errors[0].exception_class is OSError


@pytest.mark.parametrize(
    "options", [{"timeout": 300}, {"retries": "3"}, {"backoff": "no.such"}, {"aliases": ["a.b"]}], ids=str
)
def test_bad_defaults_fail_a_check(defaults, options):
    defaults(**options)
    [message] = [each for each in checks.run_checks() if each.id == "plaxqueue.E010"]
    assert next(iter(options)) in message.msg


@pytest.mark.parametrize("alias", ["shop.jobs.bill", f"{__name__}.old_name"])
def test_a_job_and_its_result_outlast_a_rename(alias):
    result = renamed.enqueue(1)
    assert queue.get(result.id).task == renamed.module_path
    Job.objects.update(task=alias)
    drain()
    assert renamed.get_result(result.id).return_value == 2


def test_a_stored_schedule_outlasts_a_rename():
    schedule("bill", every="1h", task=renamed, args=[1])
    advance("1h")
    stored = Schedule.objects.get()
    stored.definition["row"]["task"] = "shop.jobs.bill"
    stored.save()
    job = queue.get(run_schedule("bill").id)
    drain()
    assert (job.task, renamed.get_result(job.result_id).return_value) == ("shop.jobs.bill", 2)


def test_bad_aliases():
    with pytest.raises(InvalidArgument, match="aliases must be a list"):
        task_options(aliases="shop.jobs.bill")
    with pytest.raises(InvalidArgument, match=r"alias of .*renamed"):
        task_options(aliases=["shop.jobs.bill"])(a_day)
    with pytest.raises(TypeError, match="alias"):
        task_options(alias=["shop.jobs.bill"])


def test_job_options_reach_every_way_to_send():
    primitive = create_primitive("news")
    primitive.topics.subscribe("posted", "feed")
    with job_options(meta={"request": 7}, delay="5m"):
        queue.send(1)
        queue.send_batch([Message(2), Message(3)])
        echo.enqueue()
        enqueue_many(sync_user, [[1], [2]])
        primitive.topics.publish("posted", 4)
        async_to_sync(echo.aenqueue)()
    assert [(job.meta, job.run_at - job.created_at > timedelta(minutes=4)) for job in Job.objects.all()] == [
        ({"request": 7}, True)
    ] * 8
    assert queue.get(queue.send(5).id).meta == {}


def test_blocks_nest_and_an_explicit_argument_wins():
    message = Message(1, meta={"c": 3})
    with job_options(meta={"a": 1, "b": 1}, delay="5m", concurrency_key="outer"):
        with job_options(meta={"b": 2, "c": 2}, concurrency_key=None):
            [inner] = queue.send_batch([message])
        with suppress(KeyError), job_options(run_at=LATER):
            moved = queue.send(2)
            raise KeyError
        outer, at_once, explicit = queue.send(3), queue.send(4, delay=0), queue.send(5, run_at=LATER)
        deferred = echo.using(run_after=LATER).enqueue()
    assert (queue.get(inner.id).meta, message.meta) == ({"a": 1, "b": 2, "c": 3}, {"c": 3})
    assert [queue.get(each.id).concurrency_key for each in (inner, outer)] == [None, "outer"]
    assert [delay_of(each) for each in (outer, at_once)] == [timedelta(minutes=5), timedelta(0)]
    assert [queue.get(each.id).run_at for each in (moved, explicit, deferred)] == [LATER] * 3


def test_a_block_beats_task_options():
    with job_options(idempotency_key="once"):
        replaced = queue.get(sync_user.enqueue(7).id)
    assert (replaced.idempotency_key, replaced.dedupe_key, replaced.concurrency_key) == ("once", None, "7")
    with job_options(dedupe_key=None):
        assert sync_user.enqueue(8).id != sync_user.enqueue(8).id


def test_concurrent_coroutines_have_their_own_options():
    async def send(number, barrier):
        with job_options(meta={"number": number}):
            await barrier.wait()
            await queue.asend(number)

    async def both():
        barrier = asyncio.Barrier(2)
        await asyncio.gather(send(1, barrier), send(2, barrier))

    with capture() as outbox:
        async_to_sync(both)()
    assert {job.body: job.meta["number"] for job in outbox} == {1: 1, 2: 2}


def test_a_block_does_not_reach_schedules_or_the_jobs_that_drain_runs():
    sends.enqueue()
    schedule("hourly", every="1h", task=echo)
    with job_options(concurrency_key="leaked", meta={"leaked": True}):
        advance("1h")
        assert drain().done == 2
    assert [(job.meta, job.concurrency_key) for job in queue.jobs()] == [({}, None)] * 3


@pytest.mark.parametrize(
    "options",
    [{"delay": 5}, {"priority": 1}, {"dely": "5s"}, {"meta": []}, {"delay": "1s", "run_at": LATER}],
    ids=lambda options: "+".join(options),
)
def test_bad_job_options_are_refused_at_once(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        job_options(**options)


def test_merged_meta_is_held_to_the_limit():
    with job_options(meta={"a": "x" * 3000}), pytest.raises(BodyTooLarge):
        queue.send(1, meta={"b": "x" * 3000})
