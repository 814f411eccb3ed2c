"""What a worker under test reports about itself, and the patches that its test asked for."""

import json
import os
import signal
import threading
from functools import partial
from importlib import import_module

import psutil
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_plaxqueue.signals import claim_attempted, job_dead
from django_plaxqueue.store.db import session
from django_plaxqueue.store.jobs import due
from tests.worker.journal import Journal

journal = Journal(os.environ["TEST_JOURNAL"])

#: Patch this to have every statement noted.
NOTE_STATEMENTS = False
#: Patch this to have the thread of that name fail at its first statement after the gate "break" opens.
BREAK_THREAD = None
#: Patch this to have a receiver wait after each claim from the queue of that name.
SLOW_CLAIM_RECEIVER = None

_polled = False


def _watch(run, connection, sql, *args):
    global _polled
    thread = threading.current_thread().name
    if thread == BREAK_THREAD and journal.is_open("break"):
        (journal.folder / "break").unlink()
        raise RuntimeError("A fault in the worker's own code")
    result = run(connection, sql, *args)
    poll = sql == due.NEXT_WORK
    if NOTE_STATEMENTS:
        journal.note("statement", thread=thread, poll=poll)
    if poll and thread == "plaxqueue-fetcher" and not _polled:
        _polled = True
        journal.note("polled")
    return result


# An execute wrapper would not see the worker's own statements.
session.run = partial(_watch, session.run)


@receiver(connection_created)
def _connected(connection, **kwargs):
    journal.note("connected", thread=threading.current_thread().name)


@receiver(job_dead)
def _died(job, **kwargs):
    journal.note("job_dead", id=job.id, error_type=job.error_type)
    if gate := job.meta.get("receiver_waits_at"):
        journal.wait_at(gate)
        journal.note("receiver_done", id=job.id)


@receiver(claim_attempted)
def _claimed(queue, **kwargs):
    if queue == SLOW_CLAIM_RECEIVER:
        journal.wait_at("claim receiver")


def _end_with(owner):
    """A test run that is killed cannot end its workers."""
    psutil.Process(int(owner)).wait()
    os.killpg(0, signal.SIGKILL)


# In a PID namespace the owner cannot be seen.
if (_owner := os.environ.get("TEST_OWNER")) and os.getsid(0):
    threading.Thread(target=_end_with, args=(_owner,), daemon=True).start()

for _path, _value in json.loads(os.environ["TEST_PATCH"]).items():
    _module, _, _name = _path.rpartition(".")
    getattr(import_module(_module), _name)  # A patch of a name that has gone would do nothing.
    setattr(import_module(_module), _name, _value)
