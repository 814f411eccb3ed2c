"""The screens in Chromium, under a strict content security policy."""

import pytest
from django.db import connections
from playwright.sync_api import expect, sync_playwright
from pytest_django.live_server_helper import LiveServer

from django_plaxqueue import get_queue
from django_plaxqueue.admin import actions
from django_plaxqueue.client import bulk
from tests.admin.support import finish, kill, scene, statuses, url
from tests.programs import require

pytestmark = pytest.mark.django_db(transaction=True)
expect.set_options(timeout=30_000)


@pytest.fixture
def live_server(settings, transactional_db):
    """Not the session's, which may have loaded its middleware already."""
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.admin.urls.strict_policy"]
    server = LiveServer("localhost")
    yield server
    server.stop()


@pytest.fixture
def page(live_server, admin_client, monkeypatch):
    # Playwright keeps an event loop in this thread, though nothing here is async.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"))
        context = browser.new_context(base_url=live_server.url)
        session = admin_client.cookies["sessionid"].value
        context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
        context.route("**/favicon.ico", lambda route: route.fulfill(status=204))
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
        browser.close()
        connections.close_all()  # Beside that loop, Django opened a connection of its own.
    assert errors == []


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


def test_no_page_is_wider_than_a_phone(page):
    at = scene()
    page.set_viewport_size({"width": 375, "height": 700})
    for name in (
        "overview_changelist",
        "overview_queue",
        "job_changelist",
        "job_change",
        "deadletter_changelist",
    ):
        page.goto(at(name))
        assert page.evaluate("document.querySelector('.pq').scrollWidth") <= 375, name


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
