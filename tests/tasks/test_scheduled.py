from datetime import UTC, datetime, timedelta

import pytest
from django.core import checks

from django_plaxqueue import drain, get_queue, run_schedule, save_schedule, schedule, schedule_text
from django_plaxqueue.backend.framework import InvalidTask
from django_plaxqueue.client.saved_schedules import find_saved, save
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


def test_a_schedule_gives_its_task_a_tenant_and_other_options(db):
    options = {"tenant": 42, "meta": {"locale": "fr"}, "expires": "2h", "dedupe_key": "mine"}
    save_schedule("sync", every="1h", task=sync_user, args=[7], **options)
    job = get_queue("default").get(run_schedule("sync").id)
    assert (job.tenant, job.meta, job.dedupe_key) == ("42", {"locale": "fr"}, "mine")
    assert job.expires_at - job.run_at == timedelta(hours=2)


@pytest.mark.parametrize("options", [{}, {"tenant": "acme", "meta": {"n": 1}, "dedupe_key": "mine"}], ids=str)
def test_an_edit_keeps_the_schedules_options_and_renews_the_tasks_own(db, options):
    save_schedule("sync", every="1h", task=sync_user, args=[7], **options)
    texts = schedule_text.unparse(find_saved("default", "sync").definition)
    save(schedule_text.parse("sync", texts | {"args": "[8]"}, get_queue("default")))
    job = get_queue("default").get(run_schedule("sync").id)
    expected = {"tenant": None, "meta": {}, "dedupe_key": "sync-8"} | options
    assert {name: getattr(job, name) for name in expected} == expected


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
