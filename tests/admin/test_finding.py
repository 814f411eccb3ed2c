"""Any job, and anything that was done, can be found."""

import pytest
from django.contrib.auth.models import Permission
from django.db import connection

from django_plaxqueue import create_primitive, get_primitive, get_queue, models, send_event
from django_plaxqueue.admin import screen
from django_plaxqueue.admin.screen import SCREENS
from django_plaxqueue.admin.sections import SECTIONS
from django_plaxqueue.client.tokens import create_token
from django_plaxqueue.models.audit_entry import BY_PEOPLE
from tests.admin.support import add_worker, age, finish, kill, links, noise, scene, statuses, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")


def job_link(id):
    return url("job_change", id).rstrip("?")


def entries(operator, **filters):
    rows = operator.open("auditentry_changelist", **filters).context["rows"]
    return [entry.action for entry, _ in reversed(rows)]


def a_minute_passes():
    age(models.AuditEntry, 1, "at")
    for model in (models.Job, models.SnapshotJob):
        age(model, 1, "created_at", "updated_at")


def test_an_archived_job_has_the_same_address_and_search_and_links_to_its_copy(operator):
    [id] = finish(emails, "archive")
    assert job_link(id) in links(operator.open("job_changelist", q=f"#{id}"))
    assert job_link(id) in links(operator.open("archivedjob_changelist", q=id))
    page = operator.confirm(operator.open("archivedjob_replay", id=models.ArchivedJob.objects.get().id))
    [copy] = statuses()
    assert job_link(copy) in links(page)
    assert job_link(copy) in links(operator.open("job_change", id))
    assert job_link(id) in links(operator.open("job_change", copy))
    assert entries(operator, job=id) == ["send", "receive", "archive"]


def test_a_jobs_history_goes_through_a_restore_and_a_fork(operator):
    id = emails.send(1).id
    get_primitive().snapshot("before")
    a_minute_passes()
    emails.receive()[0].ack()
    a_minute_passes()
    get_primitive().restore("before")
    earlier = ["send", "receive", "ack", "restore"]
    assert entries(operator, job=id) == earlier

    a_minute_passes()
    [copy] = get_primitive().fork("copy").fork("again").queue("emails").jobs()
    emails.cancel(id)
    assert entries(operator, job=copy.id) == [*earlier, "fork", "fork"]


def test_a_jobs_whole_history_is_on_one_page_of_a_busy_log(operator, monkeypatch):
    monkeypatch.setattr(screen, "WINDOWS", (5, 5))
    id = emails.send(1).id
    for change in (emails.receive, lambda: emails.cancel(id), lambda: emails.requeue(id)):
        noise(20)
        a_minute_passes()
        change()
    a_minute_passes()
    noise(20)
    send_event(id, "go")  # This leaves the job's own row as it is.
    history = ["send", "receive", "cancel", "requeue", "send_event"]
    assert entries(operator, job=id) == history
    assert operator.open("auditentry_changelist", job=id).context["after"] is None
    emails.discard(id)
    noise(20)
    assert entries(operator, job=id) == [*history, "discard"]


def test_a_groups_log_has_its_tokens_and_its_deleted_primitives(operator):
    create_token("ci", group="team"), create_token("other"), emails.send(1)
    jobs = create_primitive("jobs", group="team")
    jobs.queue("inbox").send(1)
    jobs.delete()
    rows = operator.open("auditentry_changelist", group="team").context["rows"]
    assert [place for _, place in rows] == ["team/jobs", "team/jobs/inbox", "team/jobs", "Group team"]
    assert entries(operator, group="team", primitive="jobs") == ["create", "send", "delete_primitive"]


def test_what_people_did_is_found_at_once_in_any_letter_case(operator, monkeypatch):
    monkeypatch.setattr(screen, "WINDOWS", (5, 5))
    operator.do("primitive_pause", id=get_primitive().id)
    operator.do("token_revoke", id=create_token()[0].id)
    noise(2000)
    for filters in ({"people": 1}, {"actor": "ADMIN"}, {"actor": "admin admin"}):
        assert entries(operator, **filters) == ["pause", "revoke_token"]
    assert entries(operator, action="Pause") == ["pause"]
    assert entries(operator, action="revoke") == ["revoke_token"]
    assert entries(operator, action="ACK", actor="Worker:W") == ["ack"] * 5
    page = operator.open("auditentry_changelist")
    assert page.context["actors"] == ["admin admin", "code", "worker:w"]
    assert page.context["actions"] == ["ack", "create_token", "pause", "revoke_token"]

    with connection.cursor() as cursor:
        cursor.execute("ANALYZE plaxqueue_audit_entry")
    assert (
        "plaxqueue_audit_operators"
        in models.AuditEntry.objects.filter(BY_PEOPLE).order_by("-id")[:51].explain()
    )


def test_a_bare_name_matches_every_primitive_and_a_rows_buttons_only_its_own(operator):
    [ours], [theirs] = (
        kill(task="shop.ship_order"),
        kill(create_primitive("jobs", group="team").queue("emails"), task="shop.ship_order"),
    )
    assert operator.listed(queue="emails") == operator.listed(q="Ship_Order") == [theirs, ours]
    assert operator.listed(q=f"#{ours}") == [ours]
    page = operator.open("deadletter_changelist")
    button = [link for link in links(page) if "/discard/?queue=" in link][-1]
    operator.confirm(operator.client.get(button))
    assert list(statuses()) == [theirs]


def test_an_action_and_a_search_keep_the_filters(operator):
    emails.send(1, delay="1h"), kill(task="t", count=2)
    filters = {"queue": "emails", "task": "t", "error": "builtins.TimeoutError"}
    page = operator.open("job_changelist", **filters)
    for name in ("task", "error"):
        assert f'<input type="hidden" name="{name}" value="{filters[name]}">' in page.text
    [button] = [link for link in links(page) if "/discard/" in link]
    assert operator.confirm(operator.client.get(button)).redirect_chain == [
        (url("job_changelist", **filters), 302)
    ]


def test_workers_shows_each_running_job(operator):
    ids = [emails.send(n).id for n in range(8)]
    emails.receive(max=8)[0].ack()
    models.Job.objects.update(task="shop.ship")
    age(models.Job, 3, "started_at")
    add_worker(running=ids)
    assert operator.read("worker_changelist").count("shop.ship in emails, started 3 min ago") == 7


def test_nobody_is_shown_a_link_or_a_tick_box_that_they_cannot_use(client, django_user_model):
    at = scene()
    user = django_user_model.objects.create_user("kim", is_staff=True)
    client.force_login(user)
    for name, view in SCREENS.items():
        if not view.permission:
            user.user_permissions.set(Permission.objects.filter(codename=SECTIONS[view.section][1]))
            page = client.get(at(name) + ("&status=dead" if name == "job_changelist" else ""))
            assert 'name="id"' not in page.text
            for path in {link.partition("?")[0] for link in links(page) if "/django_plaxqueue/" in link}:
                assert client.get(path).status_code != 403, (name, path, text(page))
