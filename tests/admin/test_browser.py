"""The screens in Chromium, under a strict content security policy."""

from datetime import timedelta

import pytest
from django.apps import apps
from django.db import transaction
from django.utils import timezone
from playwright.sync_api import expect

from django_plaxqueue import get_queue, models
from django_plaxqueue.admin import actions
from django_plaxqueue.admin.screen import SCREENS
from django_plaxqueue.client import bulk
from django_plaxqueue.models.audit_entry import BY_PEOPLE
from tests.admin.support import TYPED, add_worker, age, finish, kill, scene, statuses, url
from tests.admin.test_confirmations import CHANGES
from tests.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)


def refresh_until(page, selector, text):
    """Wind the page's clock on. The next refresh is set only once the last has ended."""
    wait_until(lambda: page.clock.run_for(1000) or text in page.locator(selector).inner_text())


def test_find_a_failure_read_it_replay_its_group_and_purge(page, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 2)
    monkeypatch.setattr(actions, "SECONDS", 0)
    [other] = kill(error=KeyError("user"))
    group = kill(error=TimeoutError("the <b>mail</b> server is down"), count=5, body={"to": "sam"})
    finish("emails", "ack", count=3)

    response = page.goto(url("overview_changelist"))
    assert "default-src 'self'" in response.headers["content-security-policy"]
    page.get_by_role("link", name="See why").click()
    page.get_by_role("link", name="TimeoutError").click()
    expect(page.locator("details pre")).to_contain_text("the <b>mail</b> server is down")
    expect(page.locator("pre").first).to_contain_text('"to": "sam"')
    page.get_by_role("link", name="All that died like this").click()
    page.get_by_role("link", name="Replay all").click()
    expect(page.get_by_role("heading", name="Replay 5 dead jobs?")).to_be_visible()
    page.get_by_role("button", name="Replay").press("Enter")
    expect(page.get_by_text("Replayed 5 dead jobs.")).to_be_visible()
    assert [id for id, status in sorted(statuses().items()) if status == "ready"] == group

    page.locator("#pq").get_by_role("link", name="Dead letters").click()
    page.get_by_role("link", name="List them one by one").click()
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Discard selected").click()
    page.get_by_role("button", name="Discard", exact=True).click()
    expect(page.get_by_text("Discarded 1 dead job.")).to_be_visible()
    assert other not in statuses()

    page.locator("#pq").get_by_role("link", name="Jobs", exact=True).click()
    page.get_by_role("link", name="Purge").click()
    page.get_by_label("Older than").fill("0s")
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Purge").click()
    expect(page.get_by_text("Purged 3 done jobs.")).to_be_visible()
    assert sorted(statuses()) == group


def test_the_overview_refreshes_keeps_the_focus_and_stops_in_a_hidden_tab(page):
    def set_hidden(hidden):
        page.evaluate(
            """hidden => {
                Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    get_queue("first").send(1)
    page.clock.install()
    page.goto(url("overview_changelist"))
    page.get_by_role("link", name="first").focus()
    get_queue("second").send(1)
    page.clock.run_for(3000)
    expect(page.get_by_role("link", name="second")).to_be_visible()
    expect(page.get_by_role("link", name="first")).to_be_focused()

    set_hidden(True)
    page.evaluate("() => { const real = fetch; window.calls = 0; fetch = (...a) => (calls++, real(...a)); }")
    get_queue("third").send(1)
    page.clock.run_for(600_000)
    assert page.evaluate("calls") == 0
    set_hidden(False)
    expect(page.get_by_role("link", name="third")).to_be_visible()
    assert page.evaluate("calls") > 0


def test_a_refresh_moves_neither_the_focus_nor_a_scrolled_table(page):
    for name in ("b", "c"):
        kill(name)
    page.clock.install()
    page.goto(url("overview_changelist"))
    dead = page.locator("tr[data-key=b]").get_by_role("link", name="1")
    dead.focus()
    kill("a"), kill("b")
    page.clock.run_for(3000)
    expect(page.locator("tr[data-key=b]").get_by_role("link", name="2")).to_be_focused()

    page.goto(url("overview_queue", queue="b"))
    page.get_by_text("Values").first.press("Enter")
    values = page.get_by_role("region", name="Throughput")
    values.evaluate("table => table.scrollTop = 100")
    get_queue("b").hold()
    refresh_until(page, ".pq-head", "Release")
    assert values.evaluate("table => table.scrollTop") == 100
    expect(page.locator("summary").first).to_be_focused()
    get_queue("b").release()
    refresh_until(page, ".pq-head", "Hold")
    expect(page.get_by_text("On hold")).to_have_count(0)


def test_live_pages_follow_a_job_and_a_worker_and_say_when_they_pause(page):
    queue = get_queue("emails")
    page.clock.install()
    page.goto(url("job_change", queue.send(1).id))
    [job] = queue.receive()
    refresh_until(page, "#pq h1", "Leased")
    job.archive()
    refresh_until(page, "#pq h1", "Archived")
    expect(page.get_by_label("Live")).to_have_count(0)

    add_worker()
    page.goto(url("worker_changelist"))
    page.locator("#pq h1").select_text()
    expect(page.get_by_text("Paused while text is selected")).to_be_visible()
    age(models.Worker, 1, "seen_at")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.get_by_text("Paused while text is selected")).to_be_hidden()
    refresh_until(page, "#pq tbody", "Silent")


@pytest.mark.slow
def test_long_names_push_nothing_off_a_laptop_or_a_phone(open_browser):
    page, at = open_browser(has_touch=True), scene("x" * 73)
    kill("q" * 80, task="t" * 80, error=type("E" * 80, (Exception,), {})())
    outside = """[...document.querySelectorAll("#pq :is(a, button, input, .pq-n)")]
        .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
        .map(each => each.outerHTML)"""
    pages = [name for name, screen in SCREENS.items() if not screen.permission]
    for name in [*pages, "job_purge", "primitive_remove", "overview_queue"]:
        page.goto(at(name))
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(outside) == [], (name, width)
    page.get_by_text("Values").first.tap()
    expect(page.get_by_role("region", name="Throughput").get_by_role("row")).to_have_count(61)


@pytest.mark.slow
def test_a_double_click_a_reload_and_back_repeat_no_action_without_javascript(open_browser):
    page = open_browser(java_script_enabled=False)
    confirm = page.locator("#pq-confirm .pq-main")
    for name in CHANGES:
        with transaction.atomic():
            for model in apps.get_app_config("django_plaxqueue").get_models():
                model.objects.all().delete()
        page.goto(scene()(name))
        for field, value in TYPED.get(name, {}).items():
            if field not in ("missed", "scopes"):
                page.locator(f"#id_{field}").fill(value)
        if name in ("schedule_create", "schedule_edit"):
            confirm.click()
            expect(page.get_by_text("Nothing is saved yet.")).to_be_visible()
        confirm.dblclick(delay=5)
        expect(confirm).to_have_count(0)
        page.reload()
        if name not in (
            "schedule_create",
            "schedule_edit",
        ):  # Browsers do not go back to a POST by themselves.
            page.go_back()
        actions = list(models.AuditEntry.objects.filter(BY_PEOPLE).values_list("action", flat=True))
        assert 0 < len(actions) == len(set(actions)), (name, actions)


def test_a_double_click_on_export_gives_the_whole_file_and_one_audit_entry(open_browser):
    page = open_browser(java_script_enabled=False)
    kill(count=3)
    page.goto(url("deadletter_export"))
    button = page.get_by_role("button", name="Export")
    for click in (lambda: button.dblclick(delay=5), button.click):
        with page.expect_download() as download:
            click()
        assert len(download.value.path().read_text().splitlines()) == 3
    assert models.AuditEntry.objects.filter(action="export").count() == 1


def test_a_double_click_still_shows_the_secret_and_a_reload_makes_no_second_token(page):
    page.goto(url("token_create"))
    page.get_by_label("Name").fill("ci")
    page.get_by_role("button", name="Create a token").dblclick(delay=5)
    expect(page.locator(".pq-secret")).to_contain_text("plaxq_")
    page.reload()
    expect(page.get_by_text("shown only once")).to_be_visible()
    assert models.Token.objects.count() == 1


@pytest.mark.urls("tests.admin.urls")
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_purge_by_keyboard_on_another_site_database_and_time_zone(open_browser, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    page, ours = open_browser(java_script_enabled=False), finish("emails", "ack")
    old, older = finish(get_queue("emails", using="other"), "ack", count=2)
    for id, days in ((old, 10), (older, 40)):
        models.Job.objects.using("other").filter(id=id).update(completed_at=timezone.now() - timedelta(days))
    page.goto(url("job_purge", database="other").replace("/admin/", "/ops/"))
    expect(page.locator("#pq time")).to_contain_text("JST")
    page.get_by_label("Older than").fill("30d")
    page.keyboard.press("Enter")
    expect(page.locator("#pq h1")).to_have_text("Purge 1 done job older than 30d?")

    page.go_back()
    page.get_by_label("Older than").fill("30d")
    page.get_by_role("button", name="Purge").press("Enter")
    expect(page.get_by_text("Nothing was purged")).to_be_visible()
    page.get_by_role("button", name="Preview").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Purged 1 done job.")).to_be_visible()
    assert (list(statuses("other")), list(statuses()), "/ops/" in page.url) == ([old], ours, True)


def test_add_a_schedule_see_its_slots_edit_it_and_delete_it(page):
    page.goto(url("schedule_changelist"))
    page.get_by_role("link", name="Add a schedule").click()
    typed = {
        "Name": "weekly",
        "Cron expression": "0 7 * * mon",
        "Time zone": "Asia/Tokyo",
        "Queue": "reports",
    }
    for label, value in typed.items():
        page.get_by_label(f"{label}:", exact=True).fill(value)
    page.get_by_role("button", name="Show the next slots").click()
    slots = page.get_by_role("region", name="Next slots").get_by_role("listitem")
    expect(slots).to_contain_text(["07:00:00 JST"] * 5)
    page.get_by_role("button", name="Save").click()

    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Cron expression").fill("30 9 * * *")
    page.get_by_role("button", name="Save").click()
    expect(slots).to_contain_text(["09:30:00 JST"] * 5)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#pq tbody")).to_contain_text("30 9 * * * (Asia/Tokyo)")

    page.get_by_role("link", name="Delete").click()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No schedules here.")).to_be_visible()
