"""A platform that lacks what Windows lacks."""

# These pick their ways by the real platform, so they are imported first.
import asyncio
import concurrent.futures.thread
import multiprocessing.connection  # noqa: F401
import os
import pkgutil
import random  # noqa: F401
import select
import selectors
import signal
import subprocess  # noqa: F401
import sys
from importlib import import_module

import django
import django.core.files.locks
import mcp  # noqa: F401
import psutil  # noqa: F401
import psycopg  # noqa: F401

assert concurrent.futures.thread
ON_WINDOWS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM"}
MISSING = {
    os: ["register_at_fork", "fork", "killpg", "setsid", "setpgid", "getpgid", "getpgrp", "WNOHANG"],
    select: ["poll", "POLLIN"],
    selectors: ["PollSelector"],
    signal: [*{each.name for each in signal.Signals} - ON_WINDOWS, "setitimer", "alarm", "pthread_sigmask"],
}
for module, names in MISSING.items():
    for name in names:
        delattr(module, name)
sys.modules["fcntl"] = sys.modules["resource"] = None

django.setup()

from django.core.management import call_command  # noqa: E402

import django_plaxqueue  # noqa: E402

for found in pkgutil.walk_packages(django_plaxqueue.__path__, "django_plaxqueue."):
    if not found.name.startswith("django_plaxqueue.worker.") and "runqueueworker" not in found.name:
        import_module(found.name)
call_command("check")
call_command("migrate", verbosity=0)

from django_plaxqueue.testing import run_due  # noqa: E402

emails, handled = django_plaxqueue.get_queue("emails"), []
emails.send("waited for", delay="50ms")
[job] = emails.receive(wait="30s")
job.ack()


async def twice():
    for n in range(2):
        await emails.asend(n, delay="50ms")
        assert [job.body for job in await emails.atake(wait="30s")] == [n]


asyncio.run(twice())


@django_plaxqueue.handler("emails", timeout="30s")
def handle(job):
    handled.append(job.body)


emails.send("drained")
django_plaxqueue.drain()
emails.send("in a test")
run_due()
assert handled == ["drained", "in a test"]
call_command("plaxqueue", "send", "emails", "1")
