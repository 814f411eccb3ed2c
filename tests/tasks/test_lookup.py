"""A row can name anything. Only a declared task runs, and only the site's own modules are imported."""

import sys

import pytest

from django_plaxqueue import Message, drain, get_queue
from django_plaxqueue.backend import registry
from tests.tasks import declared

pytestmark = pytest.mark.django_db
queue = get_queue("default")

SOURCE = "from tests.tasks.declared import task\n@task\ndef work():\n    return __name__\n"


def run_row(name):
    [sent] = queue.send_rows([queue.to_row(Message({"args": [], "kwargs": {}})) | {"task": name}])
    drain()
    return queue.get(sent.id)


@pytest.fixture
def app(tmp_path, monkeypatch, settings):
    """The folder of an installed app, beside a module that belongs to none."""
    (tmp_path / "an_app").mkdir()
    for name in ("an_app/__init__", "an_app/jobs", "an_app/__main__", "an_app_too"):
        (tmp_path / f"{name}.py").write_text("" if "init" in name else SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "declared", {})
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "an_app"]
    yield tmp_path / "an_app"
    registry._try_import.cache_clear()
    for name in [name for name in sys.modules if name.startswith("an_app")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "name",
    [
        f"{declared.__name__}.not_a_task",
        f"{declared.__name__}.echo.func",
        f"{declared.__name__}.calls.clear",
        "os.getcwd",
        "an_app_too.work",
        "an_app.__main__.work",
        "an_app.nothing.work",
        "an_app..jobs.work",
        ".jobs.work",
        "work",
    ],
)
def test_anything_else_is_given_back_uncharged(name, app, caplog):
    before = set(sys.modules)
    job = run_row(name)
    assert (job.status, job.attempts, job.error_type, declared.calls) == ("ready", 0, "unknown task", [])
    assert not [module for module in set(sys.modules) - before if module.startswith("an_app")]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_an_apps_module_is_imported_on_demand(app):
    assert run_row("an_app.jobs.work").result == "an_app.jobs"


def test_a_module_from_elsewhere_is_named_in_imports(app, settings):
    settings.PLAXQUEUE = {"IMPORTS": ["an_app_too"]}
    assert run_row("an_app_too.work").result == "an_app_too"


def test_a_module_that_fails_to_import_is_reported_once(app, caplog):
    (app / "jobs.py").write_text("raise SystemExit")
    assert [run_row("an_app.jobs.work").error_type for _ in range(2)] == ["unknown task"] * 2
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [SystemExit]


def test_an_apps_tasks_module_is_loaded_at_the_start(app):
    (app / "tasks.py").write_text(SOURCE.replace("@task", "@task(queue_name='loaded')"))
    assert "loaded" in declared.echo.get_backend().task_source().queues


def test_a_tasks_module_for_a_missing_library_stops_nothing(app, caplog):
    (app / "tasks.py").write_text("import a_missing_library")
    assert run_row("an_app.jobs.work").status == "done"
    assert "a_missing_library" in caplog.text
