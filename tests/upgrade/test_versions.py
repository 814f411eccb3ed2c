import pytest
from django.core.management import CommandError, call_command

from django_plaxqueue import __version__, models
from django_plaxqueue.client.health import problems
from tests.admin.support import add_worker, age, text, url


def kinds(**scope):
    return [problem.kind for problem in problems(**scope)]


def test_a_live_worker_of_another_version_is_a_problem(admin_client):
    add_worker("new", version=__version__)
    assert kinds() == []
    add_worker("old", version="0.1.0")
    assert (kinds(), kinds(group="other")) == (["versions"], [])
    said = f"the workers run 0.1.0 (1), {__version__} (1)."
    assert said in text(admin_client.get(url("overview_changelist")))
    with pytest.raises(CommandError, match="Versions differ"):
        call_command("plaxqueue", "health")
    # A container's probe must not restart a worker for it.
    call_command("plaxqueue", "health", "--worker", "old")
    age(models.Worker, 1, "seen_at", name="old")
    assert kinds() == []


def test_old_workers_alone_are_a_problem_to_new_code(db):
    add_worker(version="0.1.0")
    assert kinds() == ["versions"]
