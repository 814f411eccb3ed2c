"""Tenants over HTTP and MCP."""

import sys

from mcp import StdioServerParameters

from django_plaxqueue import create_primitive
from tests.remote.agent import connected
from tests.remote.servers import EMAILS, environment, ok, refusal
from tests.remote.test_mcp import ARGUMENTS

SENT = "aaaabb"


def test_over_http(http):
    for tenant in SENT:
        ok(http.post(f"{EMAILS}/send", json={"body": 0, "tenant": tenant}))
    assert (
        ok(http.patch(f"{EMAILS}/settings", json={"tenant": "*", "max_in_flight": 3}))["max_in_flight"] == 3
    )
    assert ok(http.get(f"{EMAILS}/settings"))["max_in_flight"] is None
    ok(http.post(f"{EMAILS}/hold", json={"tenant": "b"}))
    assert ok(http.get(f"{EMAILS}/settings?tenant=b"))["held"]
    ok(http.post(f"{EMAILS}/release", json={"tenant": "b"}))
    jobs = ok(http.post(f"{EMAILS}/receive", json={"max": 9}))["data"]
    assert "".join(job["tenant"] for job in jobs) == "ababa"
    for job in jobs:
        ok(http.post(f"{EMAILS}/ack", json={"receipt": job["receipt"]}))
    assert [job["tenant"] for job in ok(http.get(f"{EMAILS}/jobs?tenant=b"))["data"]] == ["b", "b"]
    assert ok(http.post(f"{EMAILS}/requeue", json={"status": "done", "tenant": "b"})) == {"count": 2}
    assert ok(http.post(f"{EMAILS}/purge", json={"status": "done", "tenant": "c"})) == {"count": 0}
    assert refusal(http.post(f"{EMAILS}/hold", json={"tenant": "*"})) == (400, "invalid_argument")


def test_over_mcp(transactional_db):
    create_primitive("jobs", group="agent")
    server = StdioServerParameters(
        command=sys.executable, args=[*ARGUMENTS, "--manage"], env=environment("mcp")
    )
    with connected(server) as agent:
        for tenant in SENT:
            agent("queue_send", queue="hooks", body=0, tenant=tenant)
        assert agent("queue_configure", queue="hooks", tenant="*", max_in_flight=3)["max_in_flight"] == 3
        assert agent("queue_hold", queue="hooks", tenant="b", duration="1m")["held"]
        assert not agent("queue_settings", queue="hooks")["held"]
        assert not agent("queue_release", queue="hooks", tenant="b")["held"]
        assert (
            "".join(job["tenant"] for job in agent("queue_receive", queue="hooks", max=9)["data"]) == "ababa"
        )
        assert len(agent("queue_jobs", queue="hooks", tenant="b")["data"]) == 2
