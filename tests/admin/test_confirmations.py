"""A confirmation acts once, on exactly what it showed."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Barrier

import pytest
from django.db import connection
from django.test import Client

from django_plaxqueue import create_primitive, get_primitive, get_queue, models
from django_plaxqueue.admin import actions
from django_plaxqueue.admin.screen import SCREENS
from django_plaxqueue.client import bulk
from django_plaxqueue.client.saved_schedules import save_schedule
from django_plaxqueue.models.screens import Confirmation
from tests.admin.support import TYPED, age, finish, kill, links, plan, scene, statuses, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")
CHANGES = [name for name, screen in SCREENS.items() if screen.permission and name != "deadletter_export"]


def at_once(client, address, forms):
    """Post each form from a thread of its own, and return what the pages then say."""
    barrier = Barrier(len(forms))

    def post(data):
        own = Client()
        own.cookies = deepcopy(client.cookies)
        barrier.wait()
        try:
            return text(own.post(address, data, follow=True))
        finally:
            connection.close()

    with ThreadPoolExecutor(len(forms)) as pool:
        return list(pool.map(post, forms))


@pytest.mark.parametrize("name", CHANGES)
def test_a_second_submission_does_nothing(operator, name):
    page, typed = operator.client.get(scene()(name)), TYPED.get(name, {})
    if name in ("schedule_create", "schedule_edit"):
        page = operator.confirm(page, **typed)
    before = models.AuditEntry.objects.count()
    operator.confirm(page, **typed)
    assert models.AuditEntry.objects.count() > before
    once = statuses(), models.AuditEntry.objects.count()
    assert "confirmed already" in text(operator.confirm(page, **typed))
    assert (statuses(), models.AuditEntry.objects.count()) == once


@pytest.mark.django_db(transaction=True)
def test_submissions_at_the_same_moment_share_one_effect_and_one_answer(operator, monkeypatch):
    finish(emails, "archive")
    address = url("archivedjob_replay", id=models.ArchivedJob.objects.get().id)
    answers = at_once(operator.client, address, [{"plan": plan(operator.client.get(address))}] * 3)
    assert (len(statuses()), ["Sent 1 new job." in each for each in answers]) == (1, [True] * 3)

    monkeypatch.setattr(bulk, "BATCH", 2)
    monkeypatch.setattr(actions, "SECONDS", 60)
    kill("a", count=5), kill("b", count=4)
    answers = at_once(
        operator.client, url("deadletter_replay"), [{"plan": plan(operator.open("deadletter_replay"))}] * 2
    )
    assert ["Replayed 9 dead jobs." in each for each in answers] == [True] * 2


@pytest.mark.django_db(transaction=True)
def test_of_two_mends_at_the_same_moment_one_is_told_and_keeps_its_edit(operator):
    [id] = kill()
    forms = [{"plan": plan(operator.open("job_mend", id=id)), "body": f'"edit {n}"'} for n in range(2)]
    answers = at_once(operator.client, url("job_mend", id=id), forms)
    [refused] = [n for n, answer in enumerate(answers) if "the job has changed" in answer]
    assert f"edit {refused}" in answers[refused]
    assert emails.get(id).body == f"edit {1 - refused}"


@pytest.mark.parametrize("end", ["ack", "archive"])
def test_a_mend_does_not_run_a_job_that_someone_else_has_mended(operator, end):
    [id] = kill()
    mine = operator.open("job_mend", id=id)
    operator.do("job_mend", {"body": '"theirs"'}, id=id)
    getattr(emails.receive()[0], end)()
    before = statuses()
    assert '"mine"' in text(operator.confirm(mine, body='"mine"'))
    assert statuses() == before


def test_a_mistake_does_not_hide_that_the_job_has_changed(operator):
    [id] = kill()
    mine = operator.open("job_mend", id=id)
    emails.requeue(id)
    emails.receive()[0].ack()
    assert "the job has changed" in text(operator.confirm(mine, body="{"))


def test_purge_refuses_fields_that_differ_from_its_count(operator):
    ids = finish(emails, "ack", count=2)
    age(models.Job, 10 * 1440, "completed_at")
    age(models.Job, 30 * 1440, "completed_at", id=ids[0])
    page = operator.confirm(operator.open("job_purge"), older_than="30d")
    assert "Nothing was purged" in text(page)
    assert "Purge 1 done job older than 30d?" in text(page)
    assert sorted(statuses()) == ids
    operator.client.post(url("job_purge", status="done", older_than="30d", queue=""), {"plan": plan(page)})
    assert sorted(statuses()) == ids[1:]


def test_copies_that_a_fork_makes_after_the_count_are_left_alone(operator):
    kill()
    page = operator.open("deadletter_discard")
    copy = get_primitive().fork("copy")
    operator.confirm(page)
    assert [job.primitive_id for job in models.Job.objects.all()] == [copy.id]


def test_only_the_limit_that_was_changed_is_stored(operator, settings):
    settings.PLAXQUEUE = {"QUEUES": {"emails": {"rate": "5/1s"}}}
    page = operator.open("overview_limits", queue="emails")
    assert "you changed no limit" in text(operator.confirm(page, rate="5/1s"))
    page = operator.open("overview_limits", queue="emails")
    emails.configure(rate="9/1s")
    page = operator.confirm(page, max_in_flight=0, rate="5/1s")
    operator.confirm(page, max_in_flight=3, rate="5/1s")
    assert models.QueueState.objects.get().limits == {"max_in_flight": 3, "rate": "9/1s"}
    assert "Jobs at onceno limit3 Rate5/1s9/1s" in operator.read("overview_limits", queue="emails")


def test_a_restore_counts_every_change_and_asks_again_when_they_grow(operator):
    replayed, mended = kill(count=2)
    emails.send("waits", priority=-1)
    where = {"id": get_primitive().id, "name": get_primitive().snapshot().name}
    emails.requeue(replayed)
    emails.requeue(mended, body="new")
    finish("other", "ack", count=2)
    emails.send("new", priority=-2)
    page = operator.open("snapshot_restore", **where)
    assert [count for _, count in page.context["question"].counts] == [1, 2, 0, 2, 1, 3]

    late = emails.send("late").id
    page = operator.confirm(page)
    assert "has changed since" in text(page)
    assert late in statuses()
    emails.send("later")
    assert "Restored." in text(operator.confirm(page, anyway="on"))


def test_a_primitive_that_has_gained_jobs_is_not_deleted(operator):
    jobs = create_primitive("jobs")
    page = operator.open("primitive_remove", id=jobs.id)
    jobs.queue("a").send(1)
    page = operator.confirm(page, name="jobs")
    assert (len(statuses()), "Nothing was deleted" in text(page)) == (1, True)
    assert "Deleted default/jobs." in text(operator.confirm(page, name="jobs"))


def test_an_edit_of_a_schedule_does_not_undo_anothers(operator):
    save_schedule("weekly", every="2h", queue="emails")
    page = operator.open("schedule_edit", name="weekly")
    save_schedule("weekly", every="2h", queue="emails", body="theirs")
    assert "has changed since" in text(operator.confirm(page, **TYPED["schedule_edit"]))
    assert models.Schedule.objects.get().definition["row"]["body"] == '"theirs"'


def test_a_secret_is_never_stored_and_old_records_are_dropped(operator):
    operator.do("overview_hold", queue="emails")
    age(Confirmation, 3 * 1440, "at")
    assert "plaxq_" in operator.do("token_create", TYPED["token_create"])
    assert "plaxq_" not in str(Confirmation.objects.get().state)


@pytest.mark.parametrize("back", ["https://example.com/", "//example.com/", "/\\example.com", "javascript:1"])
def test_an_action_returns_only_to_this_site(operator, back):
    assert back not in links(operator.open("overview_hold", queue="emails", back=back))
