"""What Django's documentation of the Tasks framework promises of a backend."""

import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import django
import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from django_plaxqueue import drain, enqueue_many, get_queue
from django_plaxqueue.backend import PlaxQueueBackend, registry
from django_plaxqueue.backend.framework import InvalidTask, Task, signals, task_backends
from django_plaxqueue.models import Job
from django_plaxqueue.testing import advance
from tests.tasks import declared
from tests.tasks.declared import aecho, calls, echo, flaky, run, sync_user, task
from tests.tasks.site import BACKEND, TASKS

pytestmark = pytest.mark.django_db
queue = get_queue("default")


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_fresh_result_equals_the_stored_one(use_tz, settings):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    later = echo.using(priority=7, queue_name="mail", run_after=timezone.now() + timedelta(days=1))
    fresh = [
        echo.enqueue(),
        later.enqueue((1, b"two"), three={"z": 1, 4: None}),
        async_to_sync(aecho.aenqueue)(1),
        sync_user.enqueue(1),
        *enqueue_many(echo, [[1], [2]]),
        *enqueue_many(sync_user, [[3], [2], [3], [1]]),
    ]
    assert [result.task.get_result(result.id) for result in fresh] == fresh
    assert fresh[1].task == later
    assert (fresh[1].args, fresh[1].kwargs) == ([[1, "two"]], {"three": {"z": 1, "4": None}})


def test_an_enqueue_is_one_statement(django_assert_max_num_queries):
    with django_assert_max_num_queries(1):
        result = echo.enqueue()
    assert (result.status, result.attempts, result.started_at, result.errors) == ("READY", 0, None, [])


def test_only_a_success_has_a_return_value():
    result = declared.fail.enqueue("value")
    with pytest.raises(ValueError, match="not finished"):
        _ = result.return_value
    drain()
    assert not result.is_finished  # It changes only by refresh().
    result.refresh()
    with pytest.raises(ValueError, match="failed"):
        _ = result.return_value


def test_run_after_can_be_a_timedelta():
    later = echo.using(run_after=timedelta(minutes=5))
    result = later.enqueue("later")
    assert echo.get_result(result.id) == result
    echo.using(run_after=timedelta(minutes=-5)).enqueue("overdue")
    drain()
    assert calls == [("overdue",)]
    advance("5m")
    drain()
    assert calls[1:] == [("later",)]
    with pytest.raises(InvalidTask, match="priority"):
        later.using(priority=101)
    with pytest.raises(InvalidTask, match="aware"):
        echo.using(run_after=datetime(2030, 1, 1))


def test_a_result_belongs_to_the_backend_that_enqueued_it(settings):
    package = InvalidTask.__module__.rpartition(".")[0]
    dummy = {"BACKEND": f"{package}.backends.dummy.DummyBackend"}
    settings.TASKS = {"default": dummy, "ours": TASKS["default"]}
    result = task_backends["ours"].enqueue(echo, [1], {})
    assert result == task_backends["ours"].get_result(result.id)
    drain()
    result.refresh()
    assert (result.backend, result.return_value) == ("ours", [[1], {}])


@pytest.mark.django_db(databases=["default", "other"])
def test_a_result_can_be_refreshed_after_its_backend_is_renamed(settings):
    far = {"BACKEND": BACKEND, "OPTIONS": {"database": "other"}}
    settings.TASKS = {"default": far}
    id = echo.enqueue().id
    settings.TASKS = TASKS | {"far": far}
    result = task_backends["far"].get_result(id)
    result.refresh()
    assert result.backend == "far"


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Tasks can be pickled from Django 6.1")
def test_a_result_can_be_pickled():
    result = run(echo.using(priority=3, run_after=datetime(2020, 1, 1, tzinfo=UTC)), 1)
    assert pickle.loads(pickle.dumps(result)) == result


def test_task_enqueued_carries_the_result_that_is_returned():
    def receive(sender, task_result, **kwargs):
        calls.append((sender, echo.get_result(task_result.id)))

    signals.task_enqueued.connect(receive)
    try:
        result = echo.enqueue()
    finally:
        signals.task_enqueued.disconnect(receive)
    assert calls == [(PlaxQueueBackend, result)]


def test_attempts_that_were_given_back_are_errors_but_not_attempts():
    result = run(flaky, "os", 1)
    advance("1h")
    drain()
    result.refresh()
    [failure] = queue.get(result.id).errors
    given_back = failure | {"worker": "another", "started_at": "2020-01-01T00:00:00+00:00", "charged": False}
    Job.objects.update(errors=[given_back, failure, given_back, given_back | {"attempt": 2}])
    stored = flaky.get_result(result.id)
    assert (stored.attempts, len(stored.errors)) == (2, 4)
    assert (stored.worker_ids, stored.started_at) == (result.worker_ids, result.started_at)


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnCall(Task):
    def call(self, *args, **kwargs):
        return "call", self.priority, Task.call(self, *args, added=1, **kwargs)


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnCalls(OwnCall):
    async def acall(self, *args, **kwargs):
        return "acall", self.priority, await Task.acall(self, *args, added=1, **kwargs)


def add(number, *, added):
    return number + added


async def aadd(context, number, *, added):
    return number + added * context.attempt


@pytest.mark.parametrize(
    ("task_class", "function", "method"),
    [(OwnCall, add, "call"), (OwnCall, aadd, "call"), (OwnCalls, add, "call"), (OwnCalls, aadd, "acall")],
)
def test_a_task_class_can_override_call(task_class, function, method, monkeypatch, either_path):
    monkeypatch.setattr(PlaxQueueBackend, "task_class", task_class)
    monkeypatch.setattr(registry, "declared", {})
    result = run(task(takes_context=function is aadd)(function).using(priority=5), 2)
    assert result.return_value == [method, 5, 3]
    assert type(result.task.get_result(result.id).task) is task_class


def check_output(site_env, **overrides):
    env = site_env | {"TEST_SETTINGS": json.dumps(overrides)}
    command = [sys.executable, "-m", "django", "check"]
    return subprocess.run(command, env=env, capture_output=True, text=True).stderr


def test_the_backend_without_the_app_fails_a_check(site_env):
    # As an app of the site's would, this one imports the framework while Django starts.
    apps = [Task.__module__.rpartition(".")[0]]
    output = check_output(site_env, TASKS=TASKS, INSTALLED_APPS=apps, ROOT_URLCONF=None, MIDDLEWARE=[])
    assert "plaxqueue.E011" in output


def test_an_enqueue_without_the_app_says_so(settings):
    settings.INSTALLED_APPS = []
    with pytest.raises(ImproperlyConfigured, match="INSTALLED_APPS"):
        echo.enqueue()


def test_options_are_checked_even_if_no_task_is_imported_at_start(site_env):
    tasks = {"default": {"BACKEND": BACKEND, "OPTIONS": {"timeout": 5}}}
    assert "plaxqueue.E010" in check_output(site_env, TASKS=tasks)
