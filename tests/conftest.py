import os
from urllib.parse import quote, urlencode

import hypothesis
import pytest
from django.conf import settings
from django.db import connections

from devtools.postgres import NOT_DURABLE, database_url
from devtools.programs import ROOT
from tests.settings import database, merge

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def postgres_server():
    """Point both aliases at a server. Each xdist worker has its own, so that they share no locks."""
    with database_url(NOT_DURABLE) as url:
        for alias in ("default", "other"):
            merge(settings.DATABASES[alias], database(url))
        yield url


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres_server, django_db_modify_db_settings_parallel_suffix):
    """Have pytest-django start the server before it creates the test databases."""


def make_url(dbname, **parameters):
    """A URL that psycopg, psql and django-environ all read."""
    given = {name: value for name, value in parameters.items() if value}
    return f"postgresql:///{quote(dbname)}?{urlencode(given, quote_via=quote)}"


def url_of(alias):
    """The URL of an alias's test database."""
    entry = connections[alias].settings_dict
    return make_url(
        entry["NAME"], **{key.lower(): entry[key] for key in ("HOST", "PORT", "USER", "PASSWORD")}
    )


@pytest.fixture
def site_env(transactional_db):
    """The environment for a process that must reach the test databases."""
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "DATABASE_URL": url_of("default"),
        "OTHER_DATABASE_URL": url_of("other"),
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
    }
