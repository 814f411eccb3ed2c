"""The SDK's client against `manage.py plaxqueue mcp`."""

import json
import subprocess
import sys

import pytest
from mcp import MCPError, StdioServerParameters

from django_plaxqueue import create_primitive
from django_plaxqueue.models import AuditEntry, Job
from tests.remote.agent import connected
from tests.remote.servers import BODIES, backends, compact, environment
from tests.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)

ARGUMENTS = ["-m", "django", "plaxqueue", "mcp", "--group", "agent", "--topic", "news"]
READ_ONLY = {"primitive_list", "queue_list", "queue_jobs"}
DESTRUCTIVE = {"queue_dead_letter", "queue_requeue"}
OTHERS = {"queue_send", "queue_receive", "queue_heartbeat", "queue_ack", "queue_retry", "topic_publish"}
OTHERS |= {"queue_send_event"}


@pytest.fixture(scope="module")
def agent(django_db_setup):
    with connected(
        StdioServerParameters(command=sys.executable, args=ARGUMENTS, env=environment("mcp"))
    ) as agent:
        yield agent


@pytest.fixture
def jobs():
    return create_primitive("jobs", group="agent")


def test_the_tools_describe_themselves(agent):
    tools = agent.portal.call(agent.client.list_tools).tools
    assert {tool.name for tool in tools} == READ_ONLY | DESTRUCTIVE | OTHERS
    assert {tool.name for tool in tools if tool.annotations.read_only_hint} == READ_ONLY
    assert {tool.name for tool in tools if tool.annotations.destructive_hint is not False} == DESTRUCTIVE
    for tool in tools:
        assert tool.description
        assert tool.output_schema["type"] == "object"
        assert all(field["description"] for field in tool.input_schema["properties"].values())


def test_a_jobs_whole_life(agent, jobs):
    at = {"queue": "reviews"}
    id = agent("queue_send", **at, body={"pr": 1}, idempotency_key="pr-1", concurrency_key=1)["id"]
    assert agent("queue_send", **at, body=2, idempotency_key="pr-1") == {"id": id, "duplicate": True}

    def receive():
        [job] = agent("queue_receive", **at, primitive=str(jobs.id))["data"]
        return job, {**at, "lease_token": job["lease_token"]}

    job, held = receive()
    agent("queue_heartbeat", **held, extend="1h")
    agent("queue_retry", **held, delay=0, error="flaky")
    job, held = receive()
    assert (job["body"], job["attempts"], job["last_error"]) == ({"pr": 1}, 2, "flaky")
    agent("queue_dead_letter", **held, error="broken")
    assert [(q["queue"], q["dead"]) for q in agent("queue_list", primitive="jobs")["data"]] == [
        ("reviews", 1)
    ]
    assert [job["id"] for job in agent("queue_jobs", **at, status="dead")["data"]] == [id]
    agent("queue_requeue", **at, job_id=id)
    agent("queue_ack", **receive()[1], result='{"text": "not an object"}')
    assert jobs.queue("reviews").get(id).result == '{"text": "not an object"}'
    assert set(AuditEntry.objects.filter(queue="reviews").values_list("actor", flat=True)) == {"mcp agent"}
    wait_until(lambda: not backends("mcp"))


def test_bodies_survive_exactly(agent, jobs):
    for body in BODIES:
        agent("queue_send", queue="q", body=json.loads(body))
    for tool, options in (("queue_jobs", {}), ("queue_receive", {"max": 10})):
        assert [compact(job["body"]) for job in agent(tool, queue="q", **options)["data"]] == BODIES


def test_it_sees_one_group_and_the_topics_it_was_given(agent):
    theirs = create_primitive("theirs", group="rival")
    for topic in ("news", "private"):
        theirs.topics.subscribe(topic, "inbox")
    assert agent("primitive_list") == {"data": [], "topics": ["news"]}
    assert "Ask the site's operator" in agent.refusal("queue_list")
    for reference in (str(theirs.id), "theirs", "default"):
        assert agent.refusal("queue_send", primitive=reference, queue="q", body=1).startswith("not_found")
    create_primitive("one", group="agent")
    assert agent.refusal("topic_publish", topic="private", body=1).startswith("forbidden")
    assert agent("topic_publish", topic="news", body=1) == {"delivered": 1}
    assert Job.objects.get().body["topic"] == "news"
    create_primitive("two", group="agent")
    assert "Pass primitive, since there are 2: one, two" in agent.refusal("queue_list")


def test_errors_say_what_to_do_next(agent, jobs):
    agent("queue_send", queue="q", body=1)
    [job] = agent("queue_receive", queue="q", lease="1ms")["data"]
    wait_until(lambda: jobs.count().visible)
    for tool, arguments, code, words in [
        ("queue_ack", {"lease_token": job["lease_token"]}, "lease_expired", "queue_heartbeat"),
        ("queue_ack", {"lease_token": "x"}, "receipt_mismatch", "lease_token"),
        ("queue_send", {}, "invalid_argument", "body: Field required"),
        ("queue_send", {"body": 1, "dealy": 1}, "invalid_argument", "dealy"),
        ("queue_send", {"body": json.loads("[" * 101 + "]" * 101)}, "invalid_argument", "100 levels"),
        ("queue_send", {"body": "x" * 70_000}, "body_too_large", "reference"),
        ("queue_receive", {"wait": "1h"}, "invalid_argument", "at most 20s"),
        ("queue_requeue", {"job_id": 0}, "not_found", "queue_jobs"),
    ]:
        refusal = agent.refusal(tool, queue="q", **arguments)
        assert (refusal.partition(":")[0], words in refusal) == (code, True), refusal
    jobs.pause()
    assert agent.refusal("queue_receive", queue="q").startswith("paused")
    with pytest.raises(MCPError, match="queue_send"):
        agent("queue_sned")


def test_a_wait_blocks_no_other_call_and_can_be_cancelled(agent, jobs):
    def start_waiting():
        call = agent.client.call_tool, "queue_receive", {"queue": "q", "wait": "20s"}
        waiting = agent.portal.start_task_soon(*call)
        wait_until(lambda: backends("mcp"))
        return waiting

    start_waiting().cancel()
    wait_until(lambda: not backends("mcp"), timeout=15)
    waiting = start_waiting()
    agent("queue_send", queue="q", body=1)
    assert [job["attempts"] for job in waiting.result(30).structured_content["data"]] == [1]


def test_what_the_sdks_client_would_not_write_is_refused_and_the_server_goes_on(jobs):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *ARGUMENTS], env=environment("raw"), **pipes) as server:

        def ask(method, params):
            print(
                f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}',
                file=server.stdin,
                flush=True,
            )
            return json.loads(server.stdout.readline())

        def send(body):
            return ask("tools/call", f'{{"name":"queue_send","arguments":{{"queue":"q","body":{body}}}}}')

        ask("initialize", json.dumps(hello))
        print('{"jsonrpc":"2.0","method":"notifications/initialized"}', file=server.stdin, flush=True)
        for body in ("NaN", "[1e999]"):
            assert send(body)["result"]["structuredContent"]["code"] == "invalid_argument"
        # These never reach a tool: the SDK answers with a JSON-RPC error.
        for body in ('"\\ud800"', "[" * 300 + "]" * 300):
            assert "error" in send(body)
        assert send("1")["result"]["isError"] is False
        server.stdin.close()
        assert (server.stdout.read(), server.wait()) == ("", 0)
    assert Job.objects.count() == 1
