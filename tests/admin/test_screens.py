"""What holds for every screen."""

import re

import pytest
from django.contrib.auth.models import Permission
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_plaxqueue import create_primitive, get_primitive, get_queue, models
from django_plaxqueue.admin import screen as screen_module
from django_plaxqueue.admin.screen import SCREENS
from django_plaxqueue.admin.sections import SECTIONS
from django_plaxqueue.templatetags.plaxqueue import STATUSES
from django_plaxqueue.values import receipts
from tests.admin.support import kill, links, plan, scene, statuses, text, url

pytestmark = pytest.mark.django_db
ACTIONS = [name for name, screen in SCREENS.items() if screen.permission]
PAGES = [name for name in SCREENS if name not in ACTIONS]
VIEWING = {codename for _, codename in SECTIONS.values()}
EVERY_PERMISSION = VIEWING | {SCREENS[name].permission for name in ACTIONS}


@pytest.fixture
def staff(client, django_user_model):
    user = django_user_model.objects.create_user("kim", is_staff=True)
    client.force_login(user)

    def having(codenames):
        found = Permission.objects.filter(content_type__app_label="django_plaxqueue", codename__in=codenames)
        assert len(found) == len(codenames)
        user.user_permissions.set(found)
        return client

    return having


def test_every_screen_and_every_link_on_it_works(admin_client, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    with connection.cursor() as cursor:
        cursor.execute("SELECT setval(pg_get_serial_sequence('plaxqueue_job', 'id'), 5000000000)")
    at = scene()
    held = models.Job.objects.get(status="leased")
    token = held.token
    pages = [admin_client.get(at(name)) for name in SCREENS]
    pages.append(admin_client.get(url("job_change", models.Job.objects.get(status="leased").id)))
    for page in pages:
        assert page.status_code == 200, text(page)
        assert not re.search(r"<style|<script(?![^>]* src=)| style=| on\w+=", page.text)
        assert token not in page.text
        assert receipts.join(held.id, token) not in page.text
    for link in {link for page in pages for link in links(page) if "/django_plaxqueue/" in link}:
        page = admin_client.get(link)
        assert page.status_code == 200 or "may have been deleted, archived" in text(page), link


@pytest.mark.parametrize("name", [name for name in PAGES if name.endswith("changelist")])
def test_a_new_site_has_no_blank_page(operator, name):
    assert re.search(r'class="pq-card pq-empty">\s*<p>|<tbody>\s*<tr', operator.open(name).text)


def test_the_number_of_queries_does_not_grow(admin_client):
    def queries():
        counts = {}
        for name in PAGES:
            with CaptureQueriesContext(connection) as captured:
                assert admin_client.get(at(name)).status_code == 200
            counts[name] = len(captured)
        return counts

    at = scene()
    queries()
    few = queries()
    for n in range(4):
        scene(n, count=3)
    assert queries() == few


def test_each_action_needs_its_own_permission_and_is_audited_by_name(staff):
    at = scene()
    plans = {name: plan(staff(EVERY_PERMISSION).get(at(name))) for name in ACTIONS}
    before = statuses(), models.AuditEntry.objects.count()
    for name in ACTIONS:
        for codenames in (VIEWING, EVERY_PERMISSION - {SCREENS[name].permission}):
            client = staff(codenames)
            assert client.get(at(name)).status_code == 403
            assert client.post(at(name), {"plan": plans[name]}).status_code == 403
    assert (statuses(), models.AuditEntry.objects.count()) == before

    staff({"view_job", "hold_queue"}).post(at("overview_hold"), {"plan": plans["overview_hold"]})
    entry = models.AuditEntry.objects.latest("id")
    assert (entry.actor, entry.action) == ("admin kim", "hold")


def test_viewers_see_no_action_and_others_see_nothing(staff, client):
    at = scene()
    actions = {url(name).rstrip("?") for name in ACTIONS}
    staff(VIEWING)
    for name in PAGES:
        page = client.get(at(name))
        assert page.status_code == 200
        assert not actions & {link.partition("?")[0] for link in links(page)}
    for name in PAGES:
        assert staff(VIEWING - {SECTIONS[SCREENS[name].section][1]}).get(at(name)).status_code == 403
    client.logout()
    assert {client.get(at(name)).url.partition("?")[0] for name in SCREENS} == {"/admin/login/"}


def test_there_is_no_raw_form(admin_client):
    [id] = kill()
    for model in SECTIONS:
        base = f"/admin/django_plaxqueue/{model._meta.model_name}"
        for path in ("add", f"{id}/delete", f"{id}/change"):
            assert admin_client.post(f"{base}/{path}/", {"post": "yes"}).status_code in (302, 404)
    assert admin_client.post(url("job_change", id), {"status": "done"}).status_code == 405
    assert statuses() == {id: "dead"}
    assert "Dead letters" in text(admin_client.get("/admin/"))


@pytest.mark.urls("tests.admin.urls")
def test_a_custom_site_keeps_its_own_links(admin_client):
    at = scene()
    for name in SCREENS:
        page = admin_client.get(at(name).replace("/admin/", "/ops/"))
        assert page.status_code == 200
        assert '"/admin/' not in page.text


@pytest.mark.parametrize("value", ["no such", "\x00", "a/b/c", "a/b", "9" * 5000, "-1"])
def test_a_bad_parameter_is_explained(admin_client, value):
    names = "database group primitive queue status q after page id job span older_than task name"
    kill()
    for screen in (
        "job_changelist",
        "auditentry_changelist",
        "overview_queue",
        "deadletter_replay",
        "job_purge",
    ):
        for name in names.split():
            page = admin_client.get(url(screen, **{"queue": "emails", name: value}))
            assert page.status_code == 200 or "This cannot be shown" in text(page)


def test_another_kind_of_database_is_explained(admin_client, monkeypatch):
    at = scene()
    monkeypatch.setattr(connections["default"], "vendor", "sqlite")
    for name in SCREENS:
        assert "Queues need PostgreSQL" in text(admin_client.get(at(name)))


def test_without_a_time_zone(admin_client, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Kolkata"
    at = scene()
    for name in SCREENS:
        page = admin_client.get(at(name))
        assert page.status_code == 200
        assert not re.search(r"5\.5 h", page.text)


@pytest.mark.django_db(databases=["default", "other"])
def test_narrowing_to_a_group_a_primitive_or_a_database(operator):
    places = {
        "alpha": get_queue("alpha"),
        "beta": create_primitive("one", group="team").queue("beta"),
        "gamma": create_primitive("two", group="team").queue("gamma"),
        "delta": get_queue("delta", using="other"),
    }
    for queue in places.values():
        kill(queue)
    for scope, expected in [
        ({}, {"alpha", "beta", "gamma"}),
        ({"group": "team"}, {"beta", "gamma"}),
        ({"group": "team", "primitive": "two"}, {"gamma"}),
        ({"primitive": "default"}, {"alpha"}),
        ({"database": "other"}, {"delta"}),
    ]:
        for screen in ("overview", "job", "deadletter", "auditentry"):
            shown = operator.read(f"{screen}_changelist", **scope)
            assert {name for name in places if name in shown} == expected

    operator.do("deadletter_replay", database="other")
    operator.do("deadletter_discard", group="team")
    assert list(statuses("other").values()) == ["ready"]
    assert list(statuses().values()) == ["dead"]
    page = operator.open("overview_changelist", database="other")
    assert url("overview_queue", database="other", queue="delta") in links(page)


def test_many_primitives_are_paged_and_can_be_found(operator):
    models.Primitive.objects.bulk_create(models.Primitive(group="g", name=f"p{n:03}") for n in range(120))
    assert "51 to 100 of 121" in operator.read("primitive_changelist", page=2)
    assert [each.name for each in operator.open("primitive_changelist", q="G/P119").context["page"]] == [
        "p119"
    ]


def test_no_page_reads_more_jobs_than_it_shows_or_counts(admin_client, monkeypatch):
    def rows_read():
        cursor.execute(
            """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE relname LIKE 'plaxqueue_job%' AND relkind IN ('r', 'i')"""
        )
        return cursor.fetchone()[0]

    monkeypatch.setattr(screen_module, "CAPS", (100, 100))
    monkeypatch.setattr(screen_module, "WINDOWS", (100, 100))
    with connection.cursor() as cursor:
        # The index entries of rows that other tests rolled back would be counted too.
        cursor.execute("TRUNCATE plaxqueue_job")
    at = scene()
    with connection.cursor() as cursor:
        cursor.execute(
            """INSERT INTO plaxqueue_job (primitive_id, queue, body, status, run_at, completed_at)
            SELECT %s, 'emails', '1', status, now() + hours * interval '1h', now() - n * interval '1s'
            FROM generate_series(1, 5000) AS n,
                (VALUES ('ready', -1), ('ready', 1), ('done', 0), ('dead', 0)) AS kind (status, hours)""",
            [get_primitive().id],
        )
        cursor.execute("ANALYZE plaxqueue_job")
        listings = [url("job_changelist", **query) for query in ({"q": "x"}, {"error": ""})]
        listings += [url("job_changelist", status=status) for status in STATUSES]
        for page in [*map(at, PAGES), *listings]:
            before = rows_read()
            assert admin_client.get(page).status_code == 200
            assert rows_read() - before < 1000, page
        before = rows_read()
        admin_client.get(url("deadletter_replay"))
        assert rows_read() - before >= 5000
