"""Holds, limits, primitives, snapshots, subscriptions, schedules, tokens and workers."""

import re

import pytest

from django_plaxqueue import create_primitive, get_primitive, get_queue, list_primitives, models
from django_plaxqueue.client.schedules import list_schedules
from django_plaxqueue.client.tokens import authenticate
from django_plaxqueue.errors import Paused, Unauthorized
from tests.admin.support import add_schedule, add_worker, age, links, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")


def test_hold_and_release(operator):
    emails.send(1)
    assert "with a unit" in operator.do("overview_hold", {"duration": "10"}, queue="emails")
    assert not emails.settings().held
    assert "in 10 min" in operator.do("overview_hold", {"duration": "10m"}, queue="emails")
    assert emails.receive() == []
    operator.do("overview_release", queue="emails")
    assert len(emails.receive()) == 1


def test_limits_are_set_lifted_and_reset(operator, settings):
    def after(**data):
        operator.do("overview_limits", data, queue="emails")
        return emails.settings().max_in_flight, emails.settings().rate

    settings.PLAXQUEUE = {"QUEUES": {"emails": {"rate": "5/1s"}}}
    assert 'value="5/1s"' in operator.open("overview_limits", queue="emails").text
    assert after(max_in_flight=3, rate="100/1m") == (3, "100/1m")
    assert after(rate="fast") == (3, "100/1m")
    assert after() == (None, None)
    assert after(reset="on") == (None, "5/1s")


def test_a_pause_warns_and_offers_a_hold(operator):
    jobs = create_primitive("jobs", group="team")
    for name in "ab":
        jobs.queue(name).send(1)
    page = operator.open("primitive_pause", id=jobs.id)
    assert "Every send, publish and receive will raise" in text(page)
    assert url("overview_hold", group="team", primitive="jobs") in links(page)
    operator.do("overview_hold", group="team", primitive="jobs")
    assert [queue.held for queue in jobs.queues()] == [True, True]

    operator.confirm(page)
    with pytest.raises(Paused):
        jobs.queue("a").send(1)
    operator.do("primitive_resume", id=jobs.id)
    assert not jobs.info().paused


def test_create_fork_and_delete(operator):
    operator.do("primitive_create", {"group": "team", "name": "jobs"})
    assert "already has" in operator.do("primitive_create", {"group": "team", "name": "jobs"})
    jobs = get_primitive("jobs", group="team")
    jobs.queue("a").send("x")
    operator.do("primitive_fork", {"group": "staging", "name": "copy"}, id=jobs.id)
    assert get_primitive("copy", group="staging").queue("a").receive()[0].body == "x"
    assert "not its name" in operator.do("primitive_remove", {"name": "copy"}, id=jobs.id)
    operator.do("primitive_remove", {"name": "jobs"}, id=jobs.id)
    assert [each.name for each in list_primitives()] == ["default", "copy"]


def test_a_restore_says_what_it_drops_and_runs_again(operator):
    primitive = get_primitive()
    kept = emails.send("before").id
    operator.do("snapshot_create", {"name": "deploy"}, id=primitive.id)
    emails.receive()[0].ack()
    emails.send("a"), emails.send("b")
    page = operator.open("snapshot_restore", id=primitive.id, name="deploy")
    assert re.search(r"will be lost ?2.*will be dropped ?0.*will run again ?1", text(page))
    operator.confirm(page)
    assert [job.id for job in emails.receive(max=5)] == [kept]
    operator.do("snapshot_remove", id=primitive.id, name="deploy")
    assert primitive.snapshots() == []


def test_subscriptions(operator):
    jobs = create_primitive("jobs", group="team")
    data = {"topic": "news", "group": "team", "primitive": "jobs", "queue": "inbox"}
    assert "team/jobs/inbox" in operator.do("subscription_create", data)
    assert "inbox" not in operator.read("subscription_changelist", group="default")
    assert jobs.topics.publish("news", 1).delivered == 1
    operator.do("subscription_remove", id=jobs.id, topic="news", name="inbox")
    assert jobs.topics.subscriptions() == []


def test_schedules(operator):
    add_schedule(minutes=30)
    assert "never in 30 min" in operator.read("schedule_changelist")
    operator.do("schedule_pause", name="nightly")
    assert list_schedules()[0].paused
    assert "never" not in operator.do("schedule_run", name="nightly")
    assert get_queue("reports").count().visible == 1
    operator.do("schedule_resume", name="nightly")
    assert not list_schedules()[0].paused
    assert "There is no schedule" in text(operator.client.get(url("schedule_run", name="other")))


def test_a_token_is_shown_once_and_can_be_revoked(operator):
    data = {"name": "ci", "group": "team", "scopes": ["read"], "topics": "a, b", "expires_in": "1d"}
    page = operator.confirm(operator.open("token_create"), **data)
    secret = re.search(r"plaxq_[\w-]+", page.text)[0]
    token = authenticate(secret)
    assert (token.group, list(token.scopes), list(token.topics)) == ("team", ["read"], ["a", "b"])
    assert "no-store" in page["Cache-Control"]
    assert secret not in operator.read("token_changelist") + operator.read("auditentry_changelist")
    assert "Revoked" in operator.do("token_revoke", id=token.id)
    with pytest.raises(Unauthorized):
        authenticate(secret)


def test_workers(operator):
    add_worker("old")
    age(models.Worker, 60, "seen_at")
    add_worker("tied", queues=["team/jobs/inbox"])
    assert re.search("tied.*Live.*old.*Silent", operator.read("worker_changelist"))
    assert [each.name for each in operator.open("worker_changelist", group="team").context["page"]] == [
        "tied"
    ]
