from contextlib import suppress

from django_plaxqueue import get_queue
from django_plaxqueue.testing import run_due
from tests.tasks.site import TASKS
from tests.waiting import wait_until
from tests.worker import harness

queue = get_queue("default")


class Fleet(harness.Fleet):
    def env(self, settings=None, **options):
        return super().env(settings={"TASKS": TASKS, "ROOT_URLCONF": None} | (settings or {}), **options)


def run_all():
    """As run_due(), where jobs are expected to fail."""
    with suppress(Exception):
        run_due()


def value(result):
    result.refresh()
    assert result.status == "SUCCESSFUL", result.errors
    return result.return_value


def outcome(result):
    """The return value, once a worker has finished the task."""
    wait_until(lambda: result.refresh() or result.is_finished)
    return value(result)


def wait_at(result, step):
    wait_until(lambda: queue.get(result.id).waiting_for == step)
