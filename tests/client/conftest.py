import json
import subprocess
import sys

import pytest
from django.db import connection

from django_plaxqueue import get_queue
from django_plaxqueue.signals import job_dead
from django_plaxqueue.store.queries import rollups
from tests.client.helpers import Session, connected


@pytest.fixture
def queue(db):
    """A queue inside the test's transaction, as in a TestCase."""
    return get_queue("emails")


@pytest.fixture
def live(transactional_db):
    """A queue whose changes really commit, as in a TransactionTestCase."""
    return get_queue("emails")


@pytest.fixture
def session(transactional_db):
    """Makes other database sessions."""
    sessions = []

    def make():
        sessions.append(Session())
        return sessions[-1]

    yield make
    for each in sessions:
        each.close()


@pytest.fixture
def reconnect(transactional_db):
    """Adds to the OPTIONS of the default database, for new connections in every thread."""
    entry, before = connection.settings_dict, connection.settings_dict["OPTIONS"]

    def use(**options):
        connection.close()
        connection.close_pool()
        entry["OPTIONS"] = before | options

    yield use
    use()


@pytest.fixture
def no_folding(monkeypatch):
    """For tests that count statements: one claim in hundreds adds one, for the charts."""
    monkeypatch.setattr(rollups, "count_claim", lambda using: None)


@pytest.fixture
def deaths():
    records = []
    with connected(job_dead, lambda job, **kwargs: records.append(job)):
        yield records


@pytest.fixture
def script(site_env):
    """Runs a function of scripts.py in a new process, and returns its result."""

    def run(name, **settings):
        command = [sys.executable, "-W", "error", "-m", "tests.client.scripts", name]
        env = {**site_env, "TEST_SETTINGS": json.dumps(settings)}
        return json.loads(
            subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=150).stdout
        )

    return run
