"""Each public call through each interface, as the table grows.

An interface is a generator of (call's name, state of the job that it needs, function of that job).
Calls that copy a whole primitive are left to `lifecycle`.
"""

import asyncio
import io
import os
import subprocess
import sys
import time
from functools import partial
from operator import attrgetter

from anyio.from_thread import start_blocking_portal
from django.core.management import call_command
from mcp import Client, StdioServerParameters

import django_plaxqueue
from benchmarks import ledger, systems
from benchmarks.database import sql
from benchmarks.measure import load, milliseconds, scaled, system
from benchmarks.processes import wait_for
from benchmarks.workloads import web
from django_plaxqueue import Message, drain, get_primitive, get_queue

QUEUE, PRIMITIVE = get_queue("calls"), get_primitive("default")
[BODY] = ledger.bodies(1)
ID, RECEIPT = attrgetter("id"), attrgetter("receipt")


def job_in(state):
    """A new job in that state, at the front of the queue."""
    if state is None:
        return None
    job = QUEUE.send(BODY, priority=100)
    if state == "ready":
        return job
    [job] = QUEUE.receive()
    if state == "dead":
        job.dead_letter("failed")
    if state == "archived":
        job.archive()
        return QUEUE.archived(limit=1).data[0]
    return job


def client(run=None):
    """The sync client, or with `run` its async twins."""

    def call(owner, name, *arguments, state=None, **options):
        function = getattr(owner, f"a{name}" if run else name)

        def with_job(job):
            given = [value(job) if isinstance(value, attrgetter) else value for value in arguments]
            result = function(*given, **options)
            return run(result) if run else result

        prefix = "primitive." if owner is PRIMITIVE else ""
        return (
            f"{prefix}{name}{''.join(f' {key}={value}' for key, value in options.items())}",
            state,
            with_job,
        )

    yield call(QUEUE, "send", BODY)
    for key in ("idempotency_key", "dedupe_key", "concurrency_key"):
        yield call(QUEUE, "send", BODY, **{key: "same"})
    yield call(QUEUE, "send_batch", [Message(BODY)] * 100)
    for name in ("receive", "take"):
        yield call(QUEUE, name, state="ready")
    yield call(QUEUE, "process", len, state="ready")
    for name in ("ack", "retry", "heartbeat", "delete", "archive"):
        yield call(QUEUE, name, RECEIPT, state="leased")
    for name, value in (("dead_letter", "failed"), ("snooze", "1h"), ("progress", 1)):
        yield call(QUEUE, name, RECEIPT, value, state="leased")
    for name, state in (("get", "ready"), ("cancel", "ready"), ("discard", "ready"), ("requeue", "dead")):
        yield call(QUEUE, name, ID, state=state)
    yield call(QUEUE, "replay_archived", ID, state="archived")
    for status in (None, "ready", "done", "dead"):
        yield call(QUEUE, "jobs", status=status)
    yield call(QUEUE, "purge", "done", older_than="7d")
    for name in ("count", "archived", "hold", "release", "configure", "settings"):
        yield call(QUEUE, name)
    for name in ("queues", "count", "pause", "resume", "snapshots"):
        yield call(PRIMITIVE, name)
    yield call(PRIMITIVE.topics, "subscribe", "news", "calls")
    yield call(PRIMITIVE.topics, "publish", "news", BODY)
    for name in ("list_primitives", "audit_entries"):
        yield call(django_plaxqueue, name)


def async_client():
    with asyncio.Runner() as runner:
        yield from client(runner.get_loop().run_until_complete)


def command_line():
    def call(line, state=None):
        def with_job(job):
            words = line.replace("ID", str(job and job.id)).split()
            call_command("plaxqueue", *words, stdout=io.StringIO(), stderr=io.StringIO())

        return line, state, with_job

    whole = [sys.executable, *systems.manage("plaxqueue", "send", "calls", "1")]
    yield "send with Python's start-up", None, lambda _: subprocess.check_output(whole)
    yield call("send calls 1")
    yield call("show ID", "ready")
    yield call("cancel calls ID", "ready")
    yield call("requeue calls ID", "dead")
    yield call("purge calls done --older-than 7d --noinput")
    yield from map(call, ("queues", "jobs calls --status dead", "audit", "workers", "primitive list"))
    yield from map(call, ("hold calls", "release calls", "topic publish news 1"))


def http(api):
    def call(method, path, state=None, **body):
        def with_job(job):
            receipt = {"receipt": job.receipt} if state == "leased" else {}
            api(method, path.replace("ID", str(job and job.id)), **body, **receipt)

        return f"{method} {path.replace('/queues/calls/', '')}", state, with_job

    yield call("POST", "/queues/calls/send", body=BODY)
    yield call("POST", "/queues/calls/send-batch", messages=[{"body": BODY}] * 100)
    for name in ("receive", "take"):
        yield call("POST", f"/queues/calls/{name}", "ready")
    for name in ("ack", "retry", "heartbeat", "archive"):
        yield call("POST", f"/queues/calls/{name}", "leased")
    yield call("GET", "/queues/calls/jobs/ID", "ready")
    yield call("POST", "/queues/calls/jobs/ID/cancel", "ready")
    yield call("POST", "/queues/calls/jobs/ID/requeue", "dead")
    yield call("POST", "/queues/calls/purge", status="done", older_than="7d")
    yield call("POST", "/topics/news/publish", body=BODY)
    for path in ("/queues/calls/count", "/queues/calls/jobs?status=dead", "/queues", "/audit"):
        yield call("GET", path)


def mcp(call_tool):
    def call(tool, state=None, **arguments):
        def with_job(job):
            about = {"lease_token": job.receipt} if state == "leased" else {}
            about |= {"job_id": job.id} if state == "dead" else {}
            if (result := call_tool(tool, arguments | about)).is_error:
                raise RuntimeError(result.content)

        return tool, state, with_job

    yield from map(call, ("primitive_list", "queue_list"))
    yield call("queue_send", queue="calls", body=BODY)
    yield call("queue_receive", "ready", queue="calls")
    for tool in ("queue_heartbeat", "queue_ack", "queue_retry"):
        yield call(tool, "leased", queue="calls")
    yield call("queue_dead_letter", "leased", queue="calls", error="failed")
    yield call("queue_jobs", queue="calls", status="dead")
    yield call("queue_requeue", "dead", queue="calls")
    yield call("topic_publish", topic="news", body=BODY)


def time_each(interface):
    floor = system.last_id()
    for name, state, function in interface:
        yield name, milliseconds(function, lambda state=state: [job_in(state)])
        sql("DELETE FROM plaxqueue_job WHERE id > %s", [floor])  # Keeps the table at its size.


def drains():
    def hundred():
        if drain("sync").done != 100:
            raise RuntimeError("drain() left jobs behind.")

    yield "100 jobs", milliseconds(hundred, lambda: load("sync", 100) or (), times=3)


def through_worker(workers, kind):
    def round_trip():
        load(kind, 1)
        wait_for(lambda: ledger.started[0], "the job to start", interval=0.0002)

    def idle():
        wait_for(lambda: not system.busy(), "the job to be settled")
        time.sleep(0.03)
        ledger.reset(1)
        return ()

    system.ignore_existing()
    worker = workers.get(kind)
    yield "from send to start", milliseconds(round_trip, idle)
    idle()
    count = scaled(10_000)
    yield "10,000 jobs", 10_000 * 1000 / worker.drain(count, lambda: load(kind, count))


def calls(workers):
    arguments = systems.manage("plaxqueue", "mcp", group="default", topic="news")
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    for size, count in (("10", 10), ("10,000", scaled(10_000)), ("1M", scaled(1_000_000))):
        workers.close()
        web.fill(count, "'calls'")
        with (
            web.served() as api,
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Client(server)) as agent,
        ):
            interfaces = {
                "sync client": time_each(client()),
                "async client": time_each(async_client()),
                "command line": time_each(command_line()),
                "HTTP": time_each(http(api)),
                "MCP": time_each(mcp(partial(portal.call, agent.call_tool))),
                "admin": web.page_times("calls"),
                "drain": drains(),
                "handler": through_worker(workers, "sync"),
                "task": through_worker(workers, "task"),
            }
            for interface, times in interfaces.items():
                for name, taken in times:
                    yield f"{interface}: {name}, {size} jobs", taken, "ms"
