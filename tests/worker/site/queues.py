"""Queues that are named after their handler's options."""

import multiprocessing
import os
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace

from django.conf import settings

from django_plaxqueue import get_primitive, get_queue, handler, schedule
from tests.worker.site.probes import journal
from tests.worker.site.steps import afollow, follow


def at_once(attempt):
    return "0s"


for prefix, function in {"": follow, "a": afollow}.items():
    handler(f"{prefix}sync")(function)
    handler(f"{prefix}eager", backoff=at_once)(function)
    handler(f"{prefix}timed", timeout="500ms")(function)
    handler(f"{prefix}leased", lease="1h")(function)
    handler(f"{prefix}hourly", backoff=lambda attempt: f"{attempt}h")(function)
    handler(f"{prefix}deleted", on_success="delete")(function)
    handler(f"{prefix}archived", on_success="archive")(function)

handler("patient", timeout="1h")(follow)
handler("timed-batch", timeout="500ms", batch=5)(lambda jobs: [follow(job) for job in jobs])
handler("atomic", atomic=True)(follow)
handler("atomic-timed", atomic=True, timeout="500ms")(follow)
handler(get_primitive("tied", group="elsewhere").queue("tied"))(follow)

for number in range(getattr(settings, "MORE_QUEUES", 0)):
    handler(f"queue-{number}")(follow)


def follow_all(jobs):
    journal.note("batch", ids=[job.id for job in jobs])
    for job in jobs:
        follow(job)


handler("batch", batch=5)(follow_all)
handler("atomic-batch", batch=100, atomic=True)(follow_all)


@handler("abatch", batch=5)
async def afollow_all(jobs):
    follow_all(jobs)


@handler(get_queue("fractions", codec=SimpleNamespace(encode=str, decode=Fraction)), batch=5)
def add_up(jobs):
    return str(sum(job.body for job in jobs))


@handler("files")
def open_files(job):
    """It notes nothing, since the journal needs a descriptor too."""
    os.close(os.open(os.devnull, os.O_RDONLY))
    with suppress(OSError):
        while job.body:
            os.open(os.devnull, os.O_RDONLY)


@handler("quiet")
def do_nothing(job):
    pass


if getattr(settings, "TICK", False):
    schedule("tick", every="1s", queue="eager")
if method := getattr(settings, "START_METHOD", None):
    multiprocessing.set_start_method(method, force=True)
