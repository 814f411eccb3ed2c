"""A call of schedule() that no worker would ever see."""

import sys

import pytest
from asgiref.sync import async_to_sync
from django.http import HttpResponse
from django.urls import path

from django_plaxqueue import get_queue, handler, schedule
from django_plaxqueue.client import declarations
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.testing import run_due
from django_plaxqueue.worker import handlers
from tests.tasks.declared import task
from tests.tasks.site import TASKS


def declare():
    schedule("report", cron="@daily", queue="reports")


def view(request):
    declare()


async def async_view(request):
    declare()


def importing_view(request):
    import declares_on_import  # noqa: F401

    return HttpResponse()


urlpatterns = [path("sync", view), path("async", async_view), path("import", importing_view)]
pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db]


@pytest.mark.parametrize("url", ["/sync", "/async"])
def test_from_a_view(client, async_client, url):
    for get in (client.get, async_to_sync(async_client.get)):
        with pytest.raises(InvalidArgument, match="save_schedule"):
            get(url)
    assert declarations.declared == []
    declare()  # The requests are over, so a test may still declare its own.
    assert len(declarations.declared) == 1


def test_a_view_may_be_the_first_to_import_a_module_that_declares(client, tmp_path, monkeypatch):
    (tmp_path / "declares_on_import.py").write_text(f"from {__name__} import declare\ndeclare()")
    monkeypatch.syspath_prepend(tmp_path)
    client.get("/import")
    del sys.modules["declares_on_import"]
    assert [each.name for each in declarations.declared] == ["report"]


def test_from_a_job(monkeypatch):
    monkeypatch.setitem(handlers.registry, "late", [])
    handler("late")(lambda job: declare())
    get_queue("late").send({})
    with pytest.raises(InvalidArgument, match="save_schedule"):
        run_due("late")


def test_in_a_worker_that_has_started(monkeypatch):
    monkeypatch.setattr(declarations, "_closed", False)
    declarations.close()
    with pytest.raises(InvalidArgument, match="save_schedule"):
        declare()


@task
def declaring_task():
    declare()


def test_from_a_task(settings):
    settings.TASKS = TASKS
    declaring_task.enqueue()
    with pytest.raises(InvalidArgument, match="save_schedule"):
        run_due("default")
