import pytest

from django_plaxqueue.worker import handlers
from tests.cli.conftest import cli  # noqa: F401
from tests.client.conftest import deaths, live, queue, session  # noqa: F401
from tests.tasks.conftest import heard  # noqa: F401
from tests.tasks.site import TASKS, start_worker  # noqa: F401
from tests.worker.journal import Journal


@pytest.fixture(autouse=True)
def site(settings):
    """Our backend, and no handlers but those that a test declares."""
    settings.TASKS = TASKS
    saved = dict(handlers.registry)
    handlers.registry.clear()
    yield
    handlers.registry.clear()
    handlers.registry.update(saved)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture
def start(start_worker, journal):  # noqa: F811
    """Start a real worker that has the handlers of queues.py."""

    def start(*flags):
        return start_worker(*flags, imports=["tests.events.queues"], JOURNAL=str(journal.folder))

    return start
