import pytest
from django.core.management.color import no_style
from django.core.management.sql import sql_flush
from django.db import connections

from devtools.postgres import NOT_DURABLE, Cluster
from django_plaxqueue.worker import handlers
from tests.settings import database
from tests.worker.harness import Fleet


def managed(fleet):
    with fleet:
        yield fleet
    print(fleet.logs())  # pytest shows it if the test has failed.


@pytest.fixture
def fleet(site_env, tmp_path):
    """Starts workers on the test database, and ends them."""
    yield from managed(Fleet(tmp_path, site_env["DATABASE_URL"], env=site_env))


@pytest.fixture
def journal(fleet):
    return fleet.journal


@pytest.fixture(scope="module")
def private_server(tmp_path_factory):
    with Cluster(NOT_DURABLE, tcp=True) as cluster:
        Fleet(tmp_path_factory.mktemp("migrate"), cluster.url).migrate()
        yield cluster


@pytest.fixture
def server(private_server, django_db_blocker):
    """A server that the test may stop. The default alias leads to it."""
    usual = connections["default"]
    private = type(usual)(usual.settings_dict | database(private_server.url), "default")
    connections["default"] = private
    with django_db_blocker.unblock():
        try:
            private.ops.execute_sql_flush(sql_flush(no_style(), private))
            yield private_server
        finally:
            private.close()
            connections["default"] = usual


@pytest.fixture
def server_fleet(server, tmp_path):
    yield from managed(Fleet(tmp_path, server.url))


@pytest.fixture
def no_handlers():
    """For a test that declares its own, in this process."""
    before = dict(handlers.registry)
    handlers.registry.clear()
    yield
    handlers.registry.clear()
    handlers.registry.update(before)
