from contextlib import ExitStack

import pytest

from tests.remote.servers import serving


@pytest.fixture(scope="package")
def uvicorn(django_db_setup):
    with serving("uvicorn") as server:
        yield server


@pytest.fixture(scope="package")
def gunicorn(django_db_setup):
    with serving("gunicorn") as server:
        yield server


@pytest.fixture
def server(request):
    """uvicorn, unless the test is marked `on_both`."""
    return request.getfixturevalue(getattr(request, "param", "uvicorn"))


@pytest.fixture
def connect(server, transactional_db):
    """Takes the options of create_token()."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(server.client(**options))


@pytest.fixture
def http(connect):
    return connect()
