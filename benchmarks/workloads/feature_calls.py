"""The calls for tenants, expiry, debounce, workflows, saved schedules, typed tasks and exports."""

import tempfile
import time
from copy import copy
from functools import partial
from uuid import uuid4

import django_plaxqueue as package
from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.measure import milliseconds, system
from benchmarks.site import workflows
from benchmarks.site.task_shapes import echo
from benchmarks.workloads import calls, web
from benchmarks.workloads.operations import BODY, QUEUE, Operation, batch, sending

#: The tenant that has half of all the tenants' jobs.
BIG = "acme"
OF_TENANT, TO_TOOL = f"queue=calls&tenant={BIG}", {"queue": "calls", "tenant": BIG}


def listing(status, tenant):
    flags = {"tenant": tenant} | ({"status": status} if status else {})
    return Operation(
        f"list {status or 'all'} jobs of a {'large' if tenant == BIG else 'small'} tenant",
        python=(QUEUE, "jobs", status, {"tenant": tenant}),
        command=" ".join(["jobs calls", *(f"--{name} {value}" for name, value in flags.items())]),
        http="GET jobs?" + "&".join(f"{name}={value}" for name, value in flags.items()),
        mcp=("queue_jobs", {"queue": "calls", **flags}),
    )


def control(verb, needs=None):
    return Operation(
        f"{verb} a tenant",
        needs,
        (QUEUE, verb, {"tenant": BIG}),
        f"{verb} calls --tenant {BIG}",
        (f"POST {verb}", {"tenant": BIG}),
        (f"queue_{verb}", TO_TOOL),
        f"overview/{verb}/?{OF_TENANT}",
    )


def event(name, text):
    fields = {"name": "approved", "payload": text}
    return Operation(
        name,
        "workflow",
        (package, "send_event", "{id}", "approved", text),
        f'send-event {{id}} approved "{text}"',
        (f"POST {web.QUEUES}/default/jobs/{{id}}/events", fields),
        ("queue_send_event", {"queue": "default", "job_id": "{id}", **fields}),
        ("job/event/?id={id}", fields | {"payload": f'"{text}"'}),
    )


# fmt: off
OPERATIONS = [
    sending("tenant", BIG), sending("expires", "1h"), sending("debounce_key"),
    batch(1000, "for as many tenants", lambda n: {"tenant": f"new-{n}"}),
    batch(1000, "with expires", lambda n: {"expires": "1h"}),
    batch(1000, "with debounce keys", lambda n: {"debounce_key": str(n), "delay": "1h"}),
    Operation("receive among tenants", "tenant's job", (QUEUE, "receive"), http="POST receive",
        mcp=("queue_receive", {"queue": "calls"})),
    *(listing(status, tenant) for status in (None, "ready", "dead") for tenant in (BIG, "small-1")),
    control("hold"), control("release", "held tenant"),
    Operation("change a tenant's limits", None, (QUEUE, "configure", {"tenant": BIG, "rate": "9999/1s"}),
        f"limits calls --tenant {BIG} --rate 9999/1s", ("PATCH settings", {"tenant": BIG, "rate": "9999/1s"}),
        ("queue_configure", TO_TOOL | {"rate": "9999/1s"}),
        (f"overview/limits/?{OF_TENANT}", {"reset": "on"})),
    Operation("read a tenant's limits", None, (QUEUE, "settings", {"tenant": BIG}),
        f"limits calls --tenant {BIG}", f"GET settings?tenant={BIG}", ("queue_settings", TO_TOOL)),
    Operation("list tenants", command="tenants calls"),
    event("send an event", "yes"), event("send an event of 60 KB", ledger.bodies(1, size=60_000)[0]["pad"]),
    Operation("save a schedule", None,
        (package, "save_schedule", "{name}", {"cron": "0 3 1 1 *", "queue": "calls", "body": BODY}),
        "schedule save {name} --every 365d --queue calls",
        admin=("schedule/create/", {"name": "{name}", "every": "365d", "queue": "calls", "missed": "one"})),
    Operation("delete a schedule", "saved schedule", (package, "delete_schedule", "{name}"),
        "schedule delete {name} --noinput", admin="schedule/remove/?name={name}"),
    Operation("list 50 saved schedules", None, (package, "list_schedules", {"limit": 50}), "schedule list"),
]
# fmt: on
PAGES = {
    "tasks": "taskstats/",
    "tasks over a week": "taskstats/?span=week",
    "a queue with tenants": "overview/queue/?queue=calls",
    "a large tenant's jobs": f"job/?{OF_TENANT}",
    "a small tenant's jobs": "job/?queue=calls&tenant=small-1",
    "a tenant's dead letters": f"deadletter/?{OF_TENANT}",
    "saved schedules": "schedule/",
    "a search of schedules": "schedule/?q=nothing-has-this",
}


def feature_calls(workers):
    return calls.at_each_size(workers, _every_call)


def _every_call(count):
    workflow = _fill(count)
    with calls.open_interfaces() as interfaces:
        pages = PAGES | {"a workflow": f"job/{workflow}/"}
        yield from ((f"page of {name}: admin", taken) for name, taken in web.page_times("calls", pages))
        yield "show a workflow: command", milliseconds(calls.command({}, f"show {workflow}"))
        yield from calls.through_each(interfaces, OPERATIONS)
    yield from _typed_tasks()
    yield from _export_and_import()


def _fill(count):
    """40% are ready, 40% done and 10% dead, with a tenant to each 100 and a task to each 1,000.

    The rest are children of one workflow, whose id this returns. There are as many saved schedules.
    """
    system.clear()
    tenth, small, tasks = count // 10, max(count // 100, 2), max(count // 1000, 1)
    columns = {
        "queue": "'calls'",
        "tenant": f"CASE WHEN n % 2 = 0 THEN '{BIG}' ELSE 'small-' || n / 2 % {small} END",
    }
    system.insert_finished(4 * tenth, "done", **columns)
    system.insert_finished(tenth, "dead", **columns)
    web.add_history(72, task=f"'shop.tasks.task_' || id % {tasks}")
    tenants = (f"small-{n // 2 % small}" if n % 2 else BIG for n in range(4 * tenth))
    QUEUE.send_batch(package.Message(BODY, tenant=tenant) for tenant in tenants)
    result = workflows.stuck.enqueue(min(tenth, 1000), tenth)
    package.drain("default", limit=None)
    system.insert_schedules(tenth)
    system.tidy()
    return package.get_queue("default").get(result.id).id


def _typed_tasks():
    for size in (1, 1000):
        orders = [uuid4() for _ in range(size)]
        result = echo.enqueue(orders)
        package.drain("default")
        taken = milliseconds(lambda result=result: package.wait_result(copy(result)))
        yield f"wait_result of {size:,} UUIDs, once done: task", taken
        yield f"enqueue {size:,} UUIDs: task", milliseconds(partial(echo.enqueue, orders))
        many = [[orders[:1]]] * size
        yield f"enqueue_many of {size:,} typed: task", milliseconds(partial(package.enqueue_many, echo, many))
        sql("DELETE FROM plaxqueue_job WHERE id > %s", [package.get_queue("default").get(result.id).id])


def _export_and_import():
    with tempfile.NamedTemporaryFile("w") as file:
        start = time.monotonic()
        file.write(calls.admin(web.operator(), {}, "deadletter/export/?queue=calls")())
        yield "export a tenth of the jobs: admin", (time.monotonic() - start) * 1000
        file.flush()
        start = time.monotonic()
        calls.command({}, f"import {file.name}")()
        yield "import them: command", (time.monotonic() - start) * 1000
