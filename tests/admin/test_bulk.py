"""Dead letters by cause, and the actions that run in batches."""

import json
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.utils import timezone

from django_plaxqueue import Message, get_queue, models
from django_plaxqueue.admin import actions, screen
from django_plaxqueue.client import bulk
from tests.admin.support import age, finish, kill, plan, statuses, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 2)
    monkeypatch.setattr(actions, "SECONDS", 0)


def with_status(status):
    return sorted(id for id, found in statuses().items() if found == status)


def test_groups_have_a_count_a_first_and_a_last(operator, monkeypatch):
    first, _, last = kill(count=3)
    age(models.Job, 90, "completed_at", id=first)
    kill(error=KeyError("user"))
    kill(task="shop.ship")
    kill("other", error="by hand")
    rows = operator.open("deadletter_changelist").context["rows"]
    assert [(cause.queue, cause.task, cause.error_type, count) for cause, count, _ in rows] == [
        ("other", "", "", 1),
        ("emails", "shop.ship", "builtins.TimeoutError", 1),
        ("emails", "", "builtins.KeyError", 1),
        ("emails", "", "builtins.TimeoutError", 3),
    ]
    assert (rows[3][0].first_seen, rows[3][0].last_seen) == tuple(
        emails.get(n).completed_at for n in (first, last)
    )

    monkeypatch.setattr(screen, "CAPS", (2, 1))
    assert " 2+ " in operator.read("deadletter_changelist")
    assert operator.open("deadletter_changelist", exact=1).context["rows"][3][1] == 3


def test_one_a_selection_a_group_and_all(operator):
    ids, keyless, tasks, others = kill(count=4), kill(error="no type"), kill(task="t", count=2), kill("other")
    assert "Replayed 1 dead job." in operator.do("deadletter_replay", id=ids[0])
    operator.do("deadletter_replay", id=[ids[1], *others])
    assert with_status("ready") == ids[:2] + others
    operator.do("deadletter_discard", queue="emails", task="", error="builtins.TimeoutError")
    assert with_status("dead") == keyless + tasks
    operator.do("deadletter_replay", task="", error="")
    assert with_status("dead") == tasks
    assert "Discarded 2 dead jobs." in operator.do("deadletter_discard")
    assert with_status("dead") == []


def test_an_empty_selection_is_not_everything(operator):
    kill()
    page = operator.open("deadletter_discard", ticked=1)
    assert "No jobs match" in text(page)
    assert 'name="plan"' not in page.text


@pytest.mark.parametrize("action", ["deadletter_replay", "deadletter_discard", "job_purge"])
def test_jobs_that_die_after_the_count_are_left_alone(operator, action):
    old = emails.send("sent first, dies last").id
    [job] = emails.receive()
    kill(count=2)
    page = operator.open(action, status="dead", older_than="0s")
    assert "2 dead jobs" in text(page)
    job.dead_letter("late")
    late = [old, *kill(), *kill("new")]
    assert "2 dead jobs." in text(operator.confirm(page))
    assert with_status("dead") == late


def test_a_post_needs_the_plan_of_its_own_confirmation(operator):
    ids = kill() + kill("other")
    narrow = plan(operator.open("deadletter_discard", queue="other"))
    for data in ({}, {"plan": narrow}):
        assert "Nothing was changed" in text(operator.client.post(url("deadletter_discard"), data))
    assert with_status("dead") == ids


def test_a_long_replay_shows_its_progress_and_is_spread(operator, small_batches):
    for queue in "abc":
        kill(queue, count=3)
    page, seen = operator.open("deadletter_replay"), []
    while (page := operator.confirm(page, spread="1h")).context.get("progress"):
        seen.append(page.context["progress"]["done"])
        assert len(with_status("ready")) == seen[-1]
        assert '<input type="hidden" name="spread" value="1h"' in page.text
    assert seen == [2, 3, 5, 6, 8]
    assert "Replayed 9 dead jobs." in text(page)
    due = sorted(models.Job.objects.values_list("run_at", flat=True))
    assert timezone.now() + timedelta(minutes=1) < due[-1] < timezone.now() + timedelta(hours=1)


def test_a_replay_reports_the_jobs_whose_dedupe_key_is_taken(operator):
    blocked = kill(dedupe_key="k")
    kill()
    emails.send(1, dedupe_key="k")
    shown = operator.do("deadletter_replay")
    assert "same dedupe key: 1 dead job." in shown
    assert "Replayed 1 dead job." in shown
    assert with_status("dead") == blocked


@pytest.mark.django_db(transaction=True)
def test_each_batch_commits_alone_under_atomic_requests(operator, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(bulk, "BATCH", 2)
    kill(count=6)
    operator.do("deadletter_replay")
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(DISTINCT xmin::text) FROM plaxqueue_job WHERE status = 'ready'")
        assert cursor.fetchone() == (3,)


def test_purge_previews_by_status_and_age(operator):
    old, new, dead_ids = finish(emails, "ack", count=2), finish(emails, "ack"), kill()
    age(models.Job, 8 * 1440, "completed_at", id__in=old + dead_ids)
    assert "with a unit" in operator.read("job_purge", older_than="7")
    assert "Purge 3 done jobs older than 0s?" in operator.read("job_purge", older_than="0s")
    assert "Purged 2 done jobs." in operator.do("job_purge")
    assert sorted(statuses()) == new + dead_ids


def test_export_is_json_lines_and_is_audited(operator, async_client, admin_user):
    bodies = ["=1+1", {"b": 1e22, "a": "line\nbreak \u0000"}, None, *range(600)]
    emails.send_batch(Message(body) for body in bodies)
    models.Job.objects.update(status="dead", completed_at=timezone.now() - timedelta(seconds=1))
    page = operator.open("deadletter_export", queue="emails")
    response = operator.confirm(page)
    content = response.getvalue()
    assert response["Content-Disposition"] == 'attachment; filename="emails-dead.jsonl"'
    assert [json.loads(line)["body"] for line in content.splitlines()] == bodies
    entry = models.AuditEntry.objects.latest("id")
    assert (entry.actor, entry.action, entry.detail["count"]) == ("admin admin", "export", 603)

    async def under_asgi():
        await async_client.aforce_login(admin_user)
        response = await async_client.post(url("deadletter_export", queue="emails"), {"plan": plan(page)})
        return [chunk async for chunk in response]

    chunks = async_to_sync(under_asgi)()
    assert (len(chunks), b"".join(chunks)) == (2, content)
