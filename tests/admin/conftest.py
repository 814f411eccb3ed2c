import pytest
from django.db import connections
from playwright.sync_api import expect, sync_playwright
from pytest_django.live_server_helper import LiveServer

from tests.admin.support import Operator
from tests.programs import require


@pytest.fixture
def operator(admin_client):
    return Operator(admin_client)


@pytest.fixture
def live_server(settings, transactional_db):
    """Not the session's, which may have loaded its middleware already."""
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.admin.urls.strict_policy"]
    server = LiveServer("localhost")
    yield server
    server.stop()


@pytest.fixture
def open_browser(live_server, admin_client, monkeypatch):
    """Gives a page of Chromium that is logged in, with these options of a browser context."""
    # Playwright keeps an event loop in this thread, though nothing here is async.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    expect.set_options(timeout=30_000)
    errors = []

    def note(message):
        # Back, after deleting something, leads to a page that rightly says that it is not found.
        was_deleted = "404" in message.text and "/remove/" in message.location["url"]
        if message.type == "error" and not was_deleted:
            errors.append(message)

    def new_page(**options):
        context = browser.new_context(base_url=live_server.url, **options)
        session = admin_client.cookies["sessionid"].value
        context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(error))
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"))
        yield new_page
        browser.close()
        connections.close_all()  # Beside that loop, Django opened a connection of its own.
    assert [str(error) for error in errors] == []


@pytest.fixture
def page(open_browser):
    return open_browser()
