"""HTTP and MCP take a result's id wherever they take a job's."""

import sys

import pytest
from mcp import StdioServerParameters

from django_plaxqueue import get_queue
from tests.remote.agent import connected
from tests.remote.servers import environment, ok, refusal, serving
from tests.tasks.declared import echo

pytestmark = pytest.mark.django_db(transaction=True)
queue = get_queue("default")
QUEUE = "primitives/default/queues/default"


def test_over_http():
    id = echo.enqueue().id
    number = queue.get(id).id
    with serving("uvicorn") as server, server.client() as http:
        shown = ok(http.get(f"{QUEUE}/jobs/{id}"))
        assert (shown["id"], shown["result_id"]) == (number, id)
        assert refusal(http.get(f"{QUEUE}/jobs/{number}-{'0' * 32}")) == (404, "not_found")
        ok(http.post(f"{QUEUE}/jobs/{id}/cancel"))
        ok(http.post(f"{QUEUE}/jobs/{id}/requeue"))
        queue.cancel(id)
        assert ok(http.post(f"{QUEUE}/requeue", json={"status": "dead", "ids": [id]})) == {"count": 1}
        assert "cancel" in http.get("primitives/default/audit", params={"job_id": id}).text
        ok(http.delete(f"{QUEUE}/jobs/{id}"))
    assert not queue.jobs()


def test_over_mcp():
    id = echo.enqueue().id
    queue.cancel(id)
    arguments = ["-m", "django", "plaxqueue", "mcp", "--group", "default"]
    with connected(
        StdioServerParameters(command=sys.executable, args=arguments, env=environment("mcp"))
    ) as agent:
        agent("queue_requeue", queue="default", job_id=id)
    assert queue.get(id).status == "ready"
