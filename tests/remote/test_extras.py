"""Each extra is optional, and a missing one is named."""

import subprocess
import sys

import pytest

from django_plaxqueue.client.tokens import create_token
from tests.remote.servers import refusal

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["ninja", "mcp", "prometheus_client", "pydantic"]))

import django
from django.core.management import call_command
django.setup()
call_command("plaxqueue", "token", "create", "--group", "acme")
call_command("plaxqueue", "send", "emails", "1")
for use in (lambda: __import__("django_plaxqueue.urls"), lambda: call_command("plaxqueue", "mcp")):
    try:
        use()
    except Exception as error:
        print(error)
"""


def test_the_core_works_with_none_of_them(site_env):
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], env=site_env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "django-plaxqueue[http]" in run.stdout
    assert "django-plaxqueue[mcp]" in run.stdout


@pytest.mark.urls("tests.remote.site")
def test_metrics_name_their_extra(db, client, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    response = client.get("/queues/metrics", headers={"Authorization": f"Bearer {create_token()[1]}"})
    assert refusal(response) == (404, "not_found")
    assert "django-plaxqueue[metrics]" in response.json()["message"]
