import pytest

from django_plaxqueue.backend.framework import signals
from tests.tasks import declared
from tests.tasks.site import TASKS, start_worker  # noqa: F401


@pytest.fixture(autouse=True)
def our_backend(settings):
    settings.TASKS = TASKS
    declared.calls.clear()


@pytest.fixture
def heard():
    """What a site's receivers get, as (signal, status, the result's value or last error class)."""
    events, names = (
        [],
        {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")},
    )

    def receive(signal, sender, task_result, **kwargs):
        assert sender.__name__ == "PlaxQueueBackend"
        errors = task_result.errors
        outcome = errors[-1].exception_class.__name__ if errors else task_result._return_value
        events.append((names[signal], task_result.status, outcome))

    for signal in names:
        signal.connect(receive)
    yield events
    for signal in names:
        signal.disconnect(receive)


@pytest.fixture(params=["unheard", "heard"])
def either_path(request):
    """A task runs by a shorter path while nobody listens."""
    if request.param == "heard":
        request.getfixturevalue("heard")
