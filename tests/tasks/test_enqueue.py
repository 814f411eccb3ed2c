import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core import checks
from django.db import transaction

from devtools.programs import ROOT
from django_plaxqueue import (
    aenqueue_many,
    create_primitive,
    drain,
    enqueue_many,
    get_queue,
    task_options,
)
from django_plaxqueue.backend.framework import InvalidTask, TaskResultDoesNotExist, task_backends
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument
from django_plaxqueue.models import Job
from django_plaxqueue.testing import advance
from tests.tasks.declared import aecho, calls, echo, fail, sync_user, task, welcome
from tests.tasks.site import BACKEND, TASKS

pytestmark = pytest.mark.django_db


def test_an_enqueue_joins_the_transaction():
    with transaction.atomic():
        result = echo.enqueue()
        transaction.set_rollback(True)
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()


def test_priority_and_run_after():
    echo.using(priority=100, run_after=datetime.now(UTC) + timedelta(hours=1)).enqueue("later")
    for priority in (-100, 0, 100.0):
        echo.using(priority=priority).enqueue(int(priority))
    drain()
    assert calls == [(100,), (0,), (-100,)]
    advance("61m")
    drain()
    assert calls[3:] == [("later",)]


@pytest.mark.parametrize("id", ["123456789", "", "abc", "-1", "9" * 30, None, "1\x00"])
def test_a_missing_result(id):
    with pytest.raises(TaskResultDoesNotExist):
        echo.get_result(id)


def test_a_result_of_something_else():
    with pytest.raises(TaskResultDoesNotExist):
        echo.get_result(str(get_queue("default").send({"args": [], "kwargs": {}}).id))
    with pytest.raises(Exception, match="Task does not match"):
        echo.get_result(fail.enqueue("value").id)


@pytest.mark.parametrize(
    ("argument", "error"),
    [({1}, TypeError), (b"\xff", ValueError), (float("nan"), InvalidArgument), ("x" * 70_000, BodyTooLarge)],
    ids=["set", "bytes", "nan", "large"],
)
def test_bad_arguments_are_refused_before_any_sql(argument, error, django_assert_num_queries):
    with django_assert_num_queries(0), pytest.raises(error, match="entry 2 of the batch"):
        enqueue_many(echo, [[1], [2], [argument]])


def test_tasks_that_cannot_be_stored(settings):
    with pytest.raises(InvalidTask, match="A queue name"):
        echo.using(queue_name="a.b")
    with pytest.raises(InvalidTask, match="lambda"):
        task(ANONYMOUS)
    elsewhere = echo.using(queue_name="mail")
    result = elsewhere.enqueue()
    settings.TASKS = {"default": {"BACKEND": BACKEND}}
    with pytest.raises(InvalidTask, match="'mail' is not valid"):
        elsewhere.enqueue()
    assert echo.get_result(result.id).task.queue_name == "mail"


[ANONYMOUS] = [lambda: None]


def test_many_in_one_statement(django_assert_num_queries, heard):
    with django_assert_num_queries(1):
        results = enqueue_many(echo, ({"n": n} for n in range(3)))
    results += async_to_sync(aenqueue_many)(echo, [("a", "b")])
    assert heard == [("enqueued", "READY", None)] * 4
    drain()
    assert [echo.get_result(result.id).return_value for result in results] == [
        *([[], {"n": n}] for n in range(3)),
        [["a", "b"], {}],
    ]
    assert enqueue_many(echo, []) == []


@pytest.mark.parametrize("calls", [None, [1], ["ab"], {"n": 1}, [{1: 2}]])
def test_many_refuses_what_is_no_call(calls):
    with pytest.raises(InvalidArgument):
        enqueue_many(echo, calls)


def test_a_duplicate_gets_the_result_of_the_job_that_has_its_key(heard):
    first = sync_user.enqueue(7, note="first")
    again, other, other_again, *keyless = enqueue_many(sync_user, [[7], [8], {"user": 8}, [None], [None]])
    assert (again.id, again.kwargs, other_again.id) == (first.id, {"note": "first"}, other.id)
    assert len({first.id, other.id, *(result.id for result in keyless)}) == len(heard) == 4
    assert get_queue("default").get(first.id).concurrency_key == "7"
    once = welcome.enqueue(7)
    drain()
    assert sync_user.enqueue(7).id != first.id
    assert (welcome.enqueue(7).id, welcome.enqueue(7).status) == (once.id, "SUCCESSFUL")


def test_the_async_api():
    @async_to_sync
    async def enqueue():
        return await aecho.aget_result((await aecho.aenqueue(1)).id)

    result = enqueue()
    drain()
    async_to_sync(result.arefresh)()
    assert result.return_value == [[1], {}]


def test_the_helpers_work_under_another_backend(settings):
    package = InvalidTask.__module__.rpartition(".")[0]
    settings.TASKS = {"default": {"BACKEND": f"{package}.backends.immediate.ImmediateBackend"}}
    results = enqueue_many(sync_user, [{"user": 7, "note": "a"}, [7, "b"]])
    assert ([result.return_value for result in results], Job.objects.count()) == (["a", "b"], 0)


@pytest.mark.parametrize(
    "options",
    [
        {"retries": -1},
        {"retry_on": "OSError"},
        {"timeout": 30},
        {"lease": 30_000},
        {"backoff": "5s"},
        {"dedupe_key": "constant"},
        {"dedupe_key": str, "idempotency_key": str},
        {"atomic": True},
    ],
    ids=lambda options: "+".join(options),
)
def test_bad_options_are_refused_at_import(options):
    async def function():
        pass

    with pytest.raises(InvalidArgument, match=next(iter(options))):
        task_options(**options)(function)


@pytest.mark.django_db(databases=["default", "other"])
def test_options_name_a_database_and_a_primitive(settings):
    options = {"database": "other", "group": "acme", "PRIMITIVE": "jobs"}
    settings.TASKS = TASKS | {"far": {"BACKEND": BACKEND, "OPTIONS": options}}
    queue = create_primitive("jobs", group="acme", using="other").queue("default")
    result = echo.using(backend="far").enqueue(1)
    assert (drain().done, drain(using="other").done, drain(queue).done) == (0, 0, 1)
    stored = task_backends["far"].get_result(result.id)
    stored.refresh()
    assert (stored.backend, stored.return_value) == ("far", [[1], {}])
    settings.TASKS = {"default": {"BACKEND": BACKEND, "OPTIONS": {"database": "other"}}}
    with pytest.raises(TaskResultDoesNotExist):
        echo.get_result(result.id)


@pytest.mark.parametrize("options", [{"databse": "other"}, {"database": "nope"}, {"group": "a b"}], ids=str)
def test_bad_backend_options_fail_a_check(settings, options):
    settings.TASKS = {"default": {"BACKEND": BACKEND, "OPTIONS": options}}
    assert "plaxqueue.E010" in [message.id for message in checks.run_checks()]


def test_the_package_needs_no_tasks_framework_and_no_settings():
    code = """
import sys
sys.modules["django_tasks"] = sys.modules["django.tasks"] = None
from django_plaxqueue import enqueue_many, schedule, task_options, testing
task_options(retries=1, timeout="1m")(lambda: None)
schedule("report", cron="@daily", queue="reports")
"""
    env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    assert subprocess.run([sys.executable, "-c", code], env=env, cwd=ROOT).returncode == 0
