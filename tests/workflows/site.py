"""Workflows for real workers. Gates hold them where a test wants to strike."""

import os
import signal
from contextlib import suppress

from django.contrib.auth.models import Group

from django_plaxqueue import current_job, task_options, workflow
from django_plaxqueue.workflow import call
from tests.tasks.declared import task
from tests.waiting import wait_until

if "TEST_JOURNAL" in os.environ:  # A test itself only enqueues these.
    from tests.worker.site.probes import journal


def note(event, gate=None, **fields):
    journal.note(event, **fields)
    if gate:
        journal.wait_at(gate)
    return event


def write(name, gate=None):
    Group.objects.create(name=f"{name} {current_job().receipt}")
    return note("wrote", gate)


@task
@task_options(retries=2, backoff=lambda attempt: "0s")
def child(n, gate=None, failures=0):
    note("child", gate, n=n)
    if current_job().attempts <= failures:
        raise ConnectionError(n)
    return n


@task
@task_options(atomic=True)
def atomic_child(n):
    return n


def every_call(n):
    first = workflow.step("step", note, "step", n=n)
    workflow.atomic_step("atomic", write, n)
    total = sum(workflow.gather("all", [call(child, 1), call(atomic_child, 2)]))
    workflow.sleep("nap", "10ms")
    names = [group.name for group in workflow.each("rows", Group.objects.none())]
    return [first, total, workflow.run("one", child, 4), workflow.wait_event("go"), names]


@task
def on_thread(n):
    return every_call(n)


@task
@task_options(timeout="1m")
def isolated(n):
    return every_call(n)


@task
async def on_loop(n):
    first = await workflow.astep("step", note, "step", n=n)
    await workflow.aatomic_step("atomic", write, n)
    total = sum(await workflow.agather("all", [call(child, 1), call(atomic_child, 2)]))
    await workflow.asleep("nap", "10ms")
    names = [group.name async for group in workflow.aeach("rows", Group.objects.none())]
    return [first, total, await workflow.arun("one", child, 4), await workflow.await_event("go"), names]


@task
def fan(count, **options):
    results = workflow.gather("all", (call(child, n, **options) for n in range(count)))
    note("fan-in", total=sum(results))
    return sum(results)


@task
def above_fan(**options):
    return workflow.run("fan", fan, 2, **options)


@task
async def async_fan(count):
    return sum(await workflow.agather("all", (call(child, n) for n in range(count))))


@task
def killed_while_enqueuing(count):
    def calls():
        for n in range(count):
            if n == count - 1 and not journal.is_open("killed"):
                journal.open("killed")
                os.kill(os.getpid(), signal.SIGKILL)
            yield call(child, n)

    return sum(workflow.gather("all", calls()))


@task
def slow_to_enqueue():
    def calls():
        yield call(child, 1)
        note("enqueued one", "gate")
        yield call(child, 2)

    return sum(workflow.gather("all", calls()))


@task
def gated(gate):
    workflow.step("before", note, "before")
    workflow.atomic_step("write", write, "gated", gate)
    return workflow.step("after", note, "after")


@task
def held_step(gate):
    return workflow.step("held", note, "held", gate)


@task
def approval():
    answer = "timed out"
    with suppress(TimeoutError):
        answer = workflow.wait_event("approved", timeout="50ms")
    note("answer", answer=answer)
    workflow.wait_event("go")
    return answer


@task
def deployed():
    names = ["added", "b", "go", "a"] if journal.is_open("deployed") else ["a", "dropped", "b", "go"]
    return [workflow.wait_event(n) if n == "go" else workflow.step(n, note, n) for n in names]


@task
def backfill(gate_at):
    for group in workflow.each("groups", Group.objects.all()):
        note("row", name=group.name)
        if group.name == gate_at:
            wait_until(lambda: current_job().stopping or journal.is_open())


@task
def five_steps():
    for n in range(5):
        workflow.step(n, int, n)
