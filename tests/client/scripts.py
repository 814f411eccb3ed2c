"""What tests run in processes of their own: python -m tests.client.scripts NAME."""

import json
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import django
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection, transaction

from django_plaxqueue import get_queue

PROCESSES = 8
READY_AT_IMPORT = apps.ready

queue = get_queue("emails")
forking = multiprocessing.get_context("fork")


def _together(function):
    """Call a function in eight processes at the same instant."""
    global barrier
    barrier = forking.Barrier(PROCESSES, timeout=60)
    with ProcessPoolExecutor(PROCESSES, mp_context=forking) as pool:
        return list(pool.map(_when_all_are_ready, [function] * PROCESSES))


def _when_all_are_ready(function):
    connection.ensure_connection()
    barrier.wait()
    try:
        return function()
    finally:
        connection.close()


def _drain():
    delivered = []
    while jobs := queue.receive(max=250, lease="5m"):
        delivered += [job.body for job in jobs]
        assert queue.ack_batch(job.receipt for job in jobs) == []
    return delivered


def drain():
    return _together(_drain)


def _tidy():
    archived, purged = [], 0
    while True:
        jobs = queue.receive(max=10, lease="5m")
        for job in jobs:
            job.archive()
            archived.append(job.id)
        step = queue.select("done").step("purge", limit=40)
        purged += step.changed
        if not jobs and not step.changed:
            return archived, purged


def tidy():
    return _together(_tidy)


def _receive_in_rounds():
    """Each round all receive at once, and only then settle."""
    counts = []
    for _ in range(5):
        jobs = queue.receive(max=3)
        counts.append(len(jobs))
        barrier.wait()
        queue.ack_batch(job.receipt for job in jobs)
        barrier.wait()
    return counts


def receive_in_rounds():
    return [sum(counts) for counts in zip(*_together(_receive_in_rounds), strict=True)]


def _work_through_keys():
    runs = []
    while sum(queue.count()):
        for job in queue.receive(max=2, wait="30ms"):
            runs.append((job.data.concurrency_key, time.monotonic(), job.body))
            job.ack()
    return runs


def work_through_keys():
    return sorted(run for runs in _together(_work_through_keys) for run in runs)


def _die(jobs):
    os.kill(os.getpid(), signal.SIGKILL)


def _in_child(function):
    child = forking.Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def die_after_receive():
    return _in_child(lambda: _die(queue.receive()))


def die_after_take():
    return _in_child(lambda: _die(queue.take()))


def die_after_take_in_transaction():
    return _in_child(transaction.atomic(lambda: _die(queue.take())))


def die_in_process():
    return _in_child(lambda: queue.process(_die))


def send_from_early_import():
    return READY_AT_IMPORT, queue.send("early").id


def on_sqlite():
    connection.settings_dict["OPTIONS"] = {}
    call_command("migrate", verbosity=0)
    errors = []
    for call in (
        lambda: queue.send(1),
        queue.receive,
        queue.count,
        queue.jobs,
        lambda: queue.take(wait="1s"),
    ):
        try:
            call()
        except ImproperlyConfigured as error:
            errors.append(str(error))
    call_command("migrate", "django_plaxqueue", "zero", verbosity=0)
    return [message.id for message in checks.run_checks(tags=["plaxqueue"])], errors


if __name__ == "__main__":
    django.setup()
    print(json.dumps(globals()[sys.argv[1]]()))
