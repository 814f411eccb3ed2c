"""Events over HTTP and MCP."""

import pytest

from django_plaxqueue import get_queue
from django_plaxqueue.models import Job, Step
from tests.remote.servers import EMAILS, ok, refusal
from tests.remote.test_mcp import agent, jobs  # noqa: F401

pytestmark = pytest.mark.django_db(transaction=True)


def events():
    return list(Step.objects.filter(part="event").values_list("job_id", "name", "result"))


def test_over_http(connect):
    http, id = connect(scopes=["send"]), get_queue("emails").send(1).id
    path, event = f"{EMAILS}/jobs/{id}/events", {"name": "go", "payload": {"postcode": "N1"}}
    assert [ok(http.post(path, json=event)) for _ in range(2)] == [{"sent": True}, {"sent": False}]
    assert events() == [(id, "go", {"postcode": "N1"})]
    assert refusal(http.post(path, json={"name": ""})) == (400, "invalid_argument")
    assert refusal(connect(scopes=["read"]).post(path, json=event)) == (403, "forbidden")
    elsewhere = get_queue("other").send(1).id
    assert refusal(http.post(f"{EMAILS}/jobs/{elsewhere}/events", json=event)) == (404, "not_found")


def test_a_task_is_named_by_its_results_id(http):
    id = get_queue("emails").send(1).id
    Job.objects.update(task="shop.fulfil", is_task=True, result_secret="a" * 32)

    def send(name):
        return http.post(f"{EMAILS}/jobs/{name}/events", json={"name": "go"})

    assert refusal(send(id)) == (400, "invalid_argument")
    assert refusal(send(f"{id}-{'b' * 32}")) == (404, "not_found")
    assert ok(send(f"{id}-{'a' * 32}")) == {"sent": True}


def test_over_mcp(agent, jobs):  # noqa: F811
    id, outside = jobs.queue("q").send(1).id, get_queue("q").send(1).id
    assert agent("queue_send_event", queue="q", job_id=id, name="go", payload="[1]") == {"sent": True}
    assert agent.refusal("queue_send_event", queue="q", job_id=outside, name="go").startswith("not_found")
    assert events() == [(id, "go", "[1]")]
