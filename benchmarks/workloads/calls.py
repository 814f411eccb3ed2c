"""Each public call through each interface, as the table grows."""

import asyncio
import io
import itertools
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache, partial
from html import unescape

from anyio.from_thread import start_blocking_portal
from django.core.management import call_command
from mcp import Client, StdioServerParameters

import django_plaxqueue as package
from benchmarks import ledger, systems
from benchmarks.database import sql
from benchmarks.driver import WEB
from benchmarks.measure import load, milliseconds, scaled, system
from benchmarks.processes import wait_for
from benchmarks.site import workflows
from benchmarks.site.tasks import TASKS
from benchmarks.workloads import web
from benchmarks.workloads.operations import BODY, LARGE, PRIMITIVE, QUEUE, SMALL
from django_plaxqueue.client.tokens import create_token

NAMES = (f"made-{n}" for n in itertools.count())
SETTLE = {"dead": ("dead_letter", "failed"), "archived": ("archive",), "old": ("ack",)}


@cache
def declare_schedule():
    package.schedule("nightly", cron="0 3 1 1 *", queue="calls")


def undo_controls():
    QUEUE.release()
    PRIMITIVE.resume()
    PRIMITIVE.topics.unsubscribe("news", "calls")
    package.resume_schedule("nightly")
    QUEUE.release(tenant="acme")


def set_up(needs):
    """What an operation needs, as the fields that its texts may name."""
    undo_controls()
    scene = {"name": next(NAMES), "primitive": PRIMITIVE.id}
    match needs:
        case "held":
            QUEUE.hold()
        case "paused":
            PRIMITIVE.pause()
        case "subscribed":
            PRIMITIVE.topics.subscribe("news", "calls")
        case "paused schedule":
            package.pause_schedule("nightly")
        case "held tenant":
            QUEUE.hold(tenant="acme")
        case "tenant's job":
            QUEUE.send(BODY, priority=100, tenant="acme")
        case "saved schedule":
            package.save_schedule(scene["name"], every="365d", queue="calls")
        case "workflow":
            scene["id"] = workflows.approval.enqueue().id
            package.drain("default")
        case "token":
            scene["id"] = create_token()[0].id
        case "fork":
            [fork] = [each for each in package.list_primitives() if each.name != "default"]
            scene.update(name=fork.name, primitive=fork.id)
        case str():
            scene["id"] = QUEUE.send(BODY, priority=100).id
            if needs != "ready":
                [job] = QUEUE.receive()
                scene.update(id=job.id, receipt=job.receipt)
            if needs in SETTLE:
                getattr(QUEUE, SETTLE[needs][0])(scene["receipt"], *SETTLE[needs][1:])
            if needs == "old":
                sql("UPDATE plaxqueue_job SET completed_at = '2000-01-01' WHERE id = %s", [scene["id"]])
            if needs == "archived":
                scene["id"] = sql("SELECT max(id) FROM plaxqueue_archived_job")
    return scene


def filled(value, scene):
    match value:
        case "{id}":
            return scene["id"]
        case str():
            return value.format(**scene)
        case dict():
            return {key: filled(each, scene) for key, each in value.items()}
        case list() | tuple():
            return [filled(each, scene) for each in value]
    return value


# An interface turns its column of an operation, filled in, into the call to time.


def python(run, scene, owner, name, *arguments):
    owner, arguments = owner(scene) if callable(owner) else owner, list(arguments)
    options = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
    if not run:
        return partial(getattr(owner, name), *arguments, **options)
    twin = getattr(owner, f"a{name}", None)
    return twin and (lambda: run(twin(*arguments, **options)))


def command(scene, line):
    return partial(call_command, "plaxqueue", *line.split(), stdout=io.StringIO(), stderr=io.StringIO())


def http(api, scene, request, fields=None):
    method, path = request.split()
    return partial(api, method, path if path[0] == "/" else f"{web.QUEUES}/calls/{path}", **fields or {})


def mcp(call_tool, scene, tool, arguments=None):
    def call():
        if (result := call_tool(tool, arguments or {})).is_error:
            raise RuntimeError(result.content)

    return call


def admin(client, scene, path, fields=None):
    """Open the confirmation, and confirm until the action has ended."""

    def call():
        response = client.get(web.ADMIN + path)
        while plan := re.search('name="plan" value="(.+?)"', text := response.getvalue().decode()):
            if "errorlist" in text:
                break
            response = client.post(web.ADMIN + path, {"plan": unescape(plan[1]), **(fields or {})})
        if plan or response.wsgi_request.method != "POST" or response.status_code >= 400:
            raise RuntimeError(f"{path} did not act: {text[-2000:]}")
        client.cookies.pop("messages", None)
        return text

    return call


def time_each(column, interface, operations):
    floor = system.last_id()
    for operation in operations:
        if not (given := getattr(operation, column)):
            continue

        def prepare(needs=operation.needs, given=given):
            scene = set_up(needs)
            return interface(scene, *filled(given if isinstance(given, tuple) else [given], scene))

        if not (call := prepare()):
            continue
        start = time.monotonic()
        call()
        if operations is LARGE:
            yield operation.name, (time.monotonic() - start) * 1000
        else:
            yield operation.name, milliseconds(lambda call: call(), lambda: [prepare()], times=5)
            sql("DELETE FROM plaxqueue_job WHERE id > %s", [floor])  # Keeps the table at its size.
            sql("DELETE FROM plaxqueue_primitive WHERE name <> 'default'")


def other_calls():
    undo_controls()
    task, whole = TASKS["sync"], [sys.executable, *systems.manage("plaxqueue", "send", "calls", "1")]

    def hundred():
        if package.drain("sync").done != 100:
            raise RuntimeError("drain() left jobs behind.")

    def consume():
        for job in itertools.islice(QUEUE.consume(max=10), 100):
            job.ack()

    def send_100():
        QUEUE.send_batch(package.Message(BODY, priority=100) for _ in range(100))
        return ()

    yield "consume and ack 100: sync", milliseconds(consume, send_100, times=3)
    yield "100 jobs: drain", milliseconds(hundred, lambda: load("sync", 100) or (), times=3)
    yield "send, with Python's start-up: command", milliseconds(lambda: subprocess.check_output(whole))
    yield "enqueue: task", milliseconds(lambda: task.enqueue(**BODY))
    yield "enqueue 100: task", milliseconds(lambda: package.enqueue_many(task, [BODY] * 100))
    yield "get_result: task", milliseconds(task.get_result, lambda: [task.enqueue(**BODY).id])
    sql("DELETE FROM plaxqueue_job WHERE is_task")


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
    workers.close()


@contextmanager
def open_interfaces():
    """By name, each interface's column of an operation, and its function."""
    arguments = systems.manage("plaxqueue", "mcp", "--manage", group="default", topic="news")
    server = StdioServerParameters(command=sys.executable, args=arguments, env=os.environ | WEB)
    call_command("plaxqueue", "schedule", "sync", stdout=io.StringIO())
    with (
        web.served() as api,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as agent,
        asyncio.Runner() as runner,
    ):
        yield {
            "sync": ("python", partial(python, None)),
            "async": ("python", partial(python, runner.get_loop().run_until_complete)),
            "command": ("command", command),
            "HTTP": ("http", partial(http, api)),
            "MCP": ("mcp", partial(mcp, partial(portal.call, agent.call_tool))),
            "admin": ("admin", partial(admin, web.operator())),
        }


def through_each(interfaces, operations):
    for name, interface in interfaces.items():
        yield from ((f"{call}: {name}", taken) for call, taken in time_each(*interface, operations))
        if operations is LARGE and any(getattr(operation, interface[0]) for operation in LARGE):
            system.tidy()


def at_each_size(workers, measure):
    """`measure(count)` fills the table with that many jobs, and yields each case with its milliseconds."""
    workers.close()
    declare_schedule()
    for size, count in (("10", 10), ("10,000", scaled(10_000)), ("1M", scaled(1_000_000))):
        for case, taken in measure(count):
            yield f"{case}, {size} jobs", taken, "ms"


def every_call(workers, count):
    web.fill(count, "'calls'")
    with open_interfaces() as interfaces:
        yield from ((f"page of {name}: admin", taken) for name, taken in web.page_times("calls"))
        yield from through_each(interfaces, SMALL)
        yield from other_calls()
        yield from through_each(interfaces, LARGE)
    for name, kind in (("handler", "sync"), ("task", "task")):
        yield from ((f"{call}: {name}", taken) for call, taken in through_worker(workers, kind))


def core_calls(workers):
    return at_each_size(workers, partial(every_call, workers))
