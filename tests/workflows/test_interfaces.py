"""Workflows in the admin and on the command line."""

import pytest
from django.contrib.auth.models import Permission, User

from django_plaxqueue import workflow
from django_plaxqueue.models import Job
from django_plaxqueue.store.workflows import timeline
from django_plaxqueue.testing import advance, run_due
from django_plaxqueue.workflow import call
from tests.admin.support import Operator, links, text, url
from tests.cli.conftest import cli  # noqa: F401
from tests.workflows import declared
from tests.workflows.declared import broken, double
from tests.workflows.harness import queue, run_all, value

pytestmark = pytest.mark.django_db


@pytest.fixture
def order(define):
    """It waits for three children: one is done, one is dead and one waits for an event."""

    @define
    def flow():
        workflow.step("<b>charge</b>", dict, reference="ch_1", token="hunter2")
        workflow.step("api key", str, "hunter2")
        workflow.sleep("nap", "1m")
        return workflow.gather("prepare", [call(double, 1), call(double, 2), call(declared.patient)])

    broken.add(2)
    result = flow.enqueue()
    run_due()
    advance("1m")
    run_all()
    return result


@pytest.fixture
def operator(admin_client):
    return Operator(admin_client)


def ids():
    return list(Job.objects.order_by("id").values_list("id", flat=True))


def test_the_page_shows_steps_progress_and_relatives(order, operator):
    parent, _, dead, waiting = ids()
    page = operator.open("job_change", parent)
    for words in ("<b>charge</b>", "ch_1", "nap", "prepare", "2 / 3", f"1 failed: {dead}"):
        assert words in text(page)
    assert "hunter2" not in page.text
    assert "<b>charge" not in page.text
    assert url("job_change", dead).rstrip("?") in links(page)
    child = operator.open("job_change", waiting)
    assert f"Child 2 of the step prepare of Job {parent}" in text(child)
    assert sorted(operator.listed(status="waiting")) == [parent, waiting]
    assert operator.listed(status="delayed") == []


def test_an_operator_sends_an_event_cancels_and_resumes(order, operator):
    parent, *_, waiting = ids()
    page = operator.open("job_event", id=waiting)
    assert page.context["form"].initial == {"name": "go"}
    assert "not valid JSON" in text(operator.confirm(page, name="go", payload="{"))
    assert "Cancelled 1 job" in operator.do("job_cancel", id=parent)
    assert queue.get(waiting).status == "dead"
    assert "Sent the event go" in text(operator.confirm(page, name="go", payload='{"ok": 1}'))
    assert "Nothing was sent" in operator.do("job_event", {"name": "go"}, id=waiting)
    assert '{"ok": 1}' in operator.read("job_change", waiting)
    assert "Resume" in operator.read("job_change", parent)
    broken.clear()
    operator.do("deadletter_replay", status="dead", id=parent)
    run_due()
    assert value(order) == [2, 4, {"ok": 1}]
    assert "waits for nothing" in operator.read("job_event", id=parent)


def test_sending_an_event_needs_its_permission(order, client):
    user = User.objects.create(username="viewer", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename="view_job"))
    client.force_login(user)
    assert "Send an event" not in client.get(url("job_change", order.id)).text
    assert client.get(url("job_event", id=order.id)).status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="send_event"))
    assert "Send an event" in client.get(url("job_change", order.id)).text


def test_show_and_send_event(order, cli, monkeypatch):  # noqa: F811
    parent, done, dead, waiting = ids()
    shown = " ".join(cli(f"show {order.id}").split())
    assert f"2 of 3 children ended; jobs {done},{dead},{waiting}; 1 failed: {dead}" in shown
    assert "nap sleep done" in shown
    assert "run_at" not in shown
    assert cli.json(f"send-event {waiting} go '[1]'") == {"sent": True}
    assert "Not sent" in cli(f"send-event {waiting} go")
    assert "payload is not valid JSON" in cli.error(f"send-event {waiting} other nonsense")
    found = cli.json(f"show {waiting}")
    assert (found["waiting_for"], found["workflow"]["events"][0]["payload"]) == ("go", [1])
    assert found["workflow"]["parent"] == {"id": parent, "step": "prepare", "position": 2}
    assert f"Child 2 of job {parent}" in cli(f"show {waiting}")
    monkeypatch.setattr(timeline, "STEPS", 1)
    assert "After 3 earlier steps" in cli(f"show {parent}")


def test_a_waiting_workflow_is_not_listed_with_an_error_that_it_got_past(define, cli):  # noqa: F811
    @define
    def flow():
        workflow.step("connect", declared.flaky.func, 1)
        workflow.wait_event("approval")

    flow.enqueue()
    run_all()
    assert "ConnectionError" in cli("jobs default")
    advance("1h")
    run_due()
    assert Job.objects.get().waiting_for == "approval"
    assert "ConnectionError" not in cli("jobs default")
    assert "9999-" not in cli("jobs default")  # The run_at of a wait is no real time.
