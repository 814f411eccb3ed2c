"""Tasks for the tests. Under pytest they are declared before our backend is in the settings."""

import asyncio
import os
import signal
import time
from pathlib import Path

import django
from django.contrib.auth.models import Group

from django_plaxqueue import current_job, drain, task_options

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task

ERRORS = {"value": ValueError, "os": OSError, "exit": SystemExit}
calls = []


def run(task, /, *args, **kwargs):
    """Enqueue a task, run it, and return its refreshed result."""
    result = task.enqueue(*args, **kwargs)
    drain()
    result.refresh()
    return result


def not_a_task(*args, **kwargs):
    calls.append("not a task")


@task
def echo(*args, **kwargs):
    calls.append(args)
    return args, kwargs


@task
async def aecho(*args, **kwargs):
    calls.append(args)
    return args, kwargs


@task
def fail(kind, secret=None):
    raise ERRORS[kind]("it broke")


@task
async def afail(kind, secret=None):
    raise ERRORS[kind]("it broke")


@task(takes_context=True)
@task_options(retries=2, retry_on=OSError, backoff=lambda attempt: f"{attempt}h")
def flaky(context, kind, failures):
    if context.attempt <= failures:
        raise ERRORS[kind](f"attempt {context.attempt}")
    return context.task_result.id, context.task_result.status, context.attempt


@task(takes_context=True)
async def own_id(context):
    return context.task_result.id, current_job().id


@task
def returns_a_set():
    calls.append("ran")
    return {1}


@task_options(retries=3)
@task
def returns_a_set_with_retries():
    calls.append("ran")
    return {1}


@task
@task_options(retries=3)
async def areturns_a_set_with_retries():
    calls.append("ran")
    return {1}


@task
@task_options(atomic=True)
def make_group(name, then_fail):
    Group.objects.create(name=name)
    if then_fail:
        raise ValueError(name)


@task
@task_options(
    dedupe_key=lambda user, note="": user and f"sync-{user}", concurrency_key=lambda user, note="": user
)
def sync_user(user, note=""):
    return note


@task
@task_options(idempotency_key=lambda user: user, lease="7m")
def welcome(user):
    return current_job().data.lease_until.timestamp() - current_job().data.started_at.timestamp()


@task
def snoozes():
    current_job().snooze("1h")


@task
@task_options(timeout="50ms")
async def ahangs():
    await asyncio.Event().wait()


@task
@task_options(timeout="200ms")
def hangs():
    time.sleep(600)


@task(takes_context=True)
def dies_once(context):
    if context.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


@task
def touch(path):
    Path(path).touch()
