import os
import uuid
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.conftest import make_url
from tests.project.commands import manage


@contextmanager
def new_database(server, template="template0"):
    name = f"test_plaxqueue_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield make_url(**{**conninfo_to_dict(server), "dbname": name})
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def example_environment(url):
    return {**os.environ, "DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "example_project.settings"}


@pytest.fixture
def empty_database(postgres_server):
    with new_database(postgres_server) as url:
        yield url


@pytest.fixture(scope="session")
def example_template(postgres_server):
    with new_database(postgres_server) as url:
        manage("migrate", env=example_environment(url))
        yield conninfo_to_dict(url)["dbname"]


@pytest.fixture
def example_env(postgres_server, example_template):
    """The environment of the example site, with a migrated database for this test alone."""
    with new_database(postgres_server, example_template) as url:
        yield example_environment(url)


@pytest.fixture
def bare_env():
    """The environment of a user who has set nothing up."""
    unset = {"DATABASE_URL", "DJANGO_SETTINGS_MODULE", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH"}
    return {name: value for name, value in os.environ.items() if name not in unset}
