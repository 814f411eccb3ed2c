import json
import os
import sys

import pytest

from devtools.postgres import NOT_DURABLE, Cluster
from devtools.programs import ROOT
from tests.client.conftest import live, queue, reconnect, session  # noqa: F401
from tests.project.commands import run
from tests.project.conftest import new_database


@pytest.fixture(scope="package")
def tcp_server():
    """A server that asks for passwords, and that PgBouncer can reach."""
    with Cluster(NOT_DURABLE, tcp=True) as server:
        yield server


@pytest.fixture
def database(tcp_server):
    """The URL of an empty database."""
    with new_database(tcp_server.url) as url:
        yield url


def environment(url="", **settings):
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "DATABASE_URL": url,
        "PYTHONPATH": str(ROOT),
        "TEST_SETTINGS": json.dumps(settings),
    }


def run_site(name, *arguments, url="", **settings):
    """Run a module of tests.packages.sites, which asserts what should hold on that site."""
    module = f"tests.packages.sites.{name}"
    return run(sys.executable, "-m", module, *arguments, env=environment(url, **settings))
