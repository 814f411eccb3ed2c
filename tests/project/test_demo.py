import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil
import pytest

from devtools.programs import ROOT
from tests.project.commands import alive, manage, run
from tests.waiting import wait_until

DEMO = (sys.executable, "-m", "devtools.demo")
HOLD_EVERYTHING = """
from django_plaxqueue import get_queue
for name in ("payments", "page-views", "reports", "stock-checks", "catalogue-imports"):
    get_queue(name).hold()
"""


@contextmanager
def working_demo(env):
    """Yield the demo and what it printed, once a job is done. Check that it leaves no process behind."""
    pipes = {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(DEMO, cwd=ROOT, env=env, start_new_session=True, **pipes) as demo:
        try:
            printed = dict(demo.stdout.readline().split() for _ in range(4))
            with httpx.Client(trust_env=False) as browser:
                # The worker counts the views of each product.
                wait_until(lambda: re.search(r"<td>[1-9]\d*</td>", browser.get(printed["Shop"]).text))
            children = psutil.Process(demo.pid).children(recursive=True)
            yield demo, printed
        finally:
            demo.kill()
    wait_until(lambda: not any(alive(child.pid) for child in children))


def test_the_printed_login_opens_the_dashboard_and_ctrl_c_stops_everything(bare_env):
    with working_demo(bare_env) as (demo, printed):
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            login = browser.get(printed["Admin"])
            form = {
                "username": printed["Username"],
                "password": printed["Password"],
                "csrfmiddlewaretoken": browser.cookies["csrftoken"],
            }
            assert "page-views" in browser.post(login.url, data=form).text
        os.killpg(demo.pid, signal.SIGINT)
        assert re.search(r"Jobs: [1-9]\d* sent, [1-9]\d* done, \d+ dead", demo.communicate()[0])
        assert demo.returncode == 0


@pytest.mark.slow
def test_a_killed_demo_takes_its_worker_with_it(example_env):
    with working_demo(example_env) as (demo, _):
        demo.kill()


def test_a_timed_run_stops_by_itself_and_fails_if_no_job_was_done(example_env):
    manage("shell", "--command", HOLD_EVERYTHING, env=example_env)
    with pytest.raises(AssertionError, match=r"sent, 0 done, 0 dead\s+The worker finished no job"):
        run(*DEMO, "--duration", "0.5", env=example_env)
