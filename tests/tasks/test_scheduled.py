from datetime import UTC, datetime

import pytest
from django.core import checks

from django_plaxqueue import drain, get_queue, schedule
from django_plaxqueue.backend.framework import InvalidTask
from django_plaxqueue.client.schedules import list_schedules
from django_plaxqueue.testing import advance
from tests.schedules.conftest import fresh_process  # noqa: F401
from tests.tasks.declared import echo, sync_user


def test_a_scheduled_task_runs_with_its_arguments_and_options(db):
    urgent = sync_user.using(priority=9, queue_name="mail")
    schedule("sync", cron="@daily", timezone="UTC", task=urgent, args=[7], kwargs={"note": "nightly"})
    advance("1d")
    assert drain().done == 1
    [info] = list_schedules()
    job = get_queue("mail").get(info.last_job_id)
    assert (info.task, job.priority, job.dedupe_key, f"{job.slot:%T}") == (job.task, 9, "sync-7", "00:00:00")
    assert sync_user.get_result(job.result_id).return_value == "nightly"


@pytest.mark.parametrize(
    "mistake", [{"body": {}}, {"priority": 1}, {"args": "abc"}, {"args": [{1}]}, {"run_after": True}], ids=str
)
def test_mistakes_fail_a_check(mistake):
    if "run_after" in mistake:
        mistake = {"task": echo.using(run_after=datetime.now(UTC))}
    schedule("sync", every="1h", **{"task": echo} | mistake)
    assert [message.id for message in checks.run_checks(tags=["plaxqueue"])] == ["plaxqueue.E004"]


def test_another_backend_is_only_a_warning(settings):
    package = InvalidTask.__module__.rpartition(".")[0]
    settings.TASKS = {"default": {"BACKEND": f"{package}.backends.dummy.DummyBackend"}}
    schedule("sync", every="1h", task=echo)
    assert [message.id for message in checks.run_checks(tags=["plaxqueue"])] == ["plaxqueue.W002"]
