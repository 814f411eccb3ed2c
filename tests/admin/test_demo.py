"""The demo outlives what is done in its admin."""

import os
import signal

import httpx
import pytest

from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from tests.admin.support import plan
from tests.project.conftest import bare_env  # noqa: F401
from tests.project.test_demo import working_demo
from tests.waiting import wait_until


@pytest.mark.slow
def test_a_pause_stops_the_customers_only_until_it_is_resumed(bare_env):  # noqa: F811
    def submit(address, **fields):
        page = browser.get(address)
        fields |= {"plan": plan(page)} if not fields else {}
        return browser.post(page.url, data=fields | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})

    with (
        working_demo(bare_env) as (demo, printed),
        httpx.Client(follow_redirects=True, trust_env=False) as browser,
    ):
        root = printed["Admin"].removesuffix("overview/")
        submit(printed["Admin"], username=printed["Username"], password=printed["Password"])
        submit(f"{root}primitive/pause/?id={DEFAULT_PRIMITIVE}")
        assert any("tries again" in line for line in demo.stdout)
        assert "Resumed" in submit(f"{root}primitive/resume/?id={DEFAULT_PRIMITIVE}").text
        before = browser.get(printed["Shop"]).text
        wait_until(lambda: browser.get(printed["Shop"]).text != before)
        os.killpg(demo.pid, signal.SIGINT)
        demo.communicate()
        assert demo.returncode == 0
