from inspect import iscoroutinefunction

import pytest

from tests.tasks.site import TASKS
from tests.worker.conftest import managed, no_handlers  # noqa: F401
from tests.workflows import declared
from tests.workflows.harness import Fleet


@pytest.fixture(autouse=True)
def our_backend(settings):
    settings.TASKS = TASKS
    declared.calls.clear()
    declared.broken.clear()


@pytest.fixture
def define(db, monkeypatch):
    """Make a function the code of `declared.flow` or `aflow`, and return that task. A second is a deploy."""

    def define(function):
        monkeypatch.setattr(declared, "code", function)
        return declared.aflow if iscoroutinefunction(function) else declared.flow

    return define


@pytest.fixture
def fleet(site_env, tmp_path):
    yield from managed(Fleet(tmp_path, site_env["DATABASE_URL"], "tests.workflows.site", env=site_env))


@pytest.fixture
def journal(fleet):
    return fleet.journal
