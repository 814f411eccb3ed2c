"""What a worker under test reports about itself, and the patches that its test asked for."""

import json
import os
import signal
import threading
from importlib import import_module

import psutil
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_plaxqueue.signals import job_dead
from django_plaxqueue.store.jobs import due
from tests.worker.journal import Journal

journal = Journal(os.environ["TEST_JOURNAL"])

#: Patch this to have every statement noted.
NOTE_STATEMENTS = False
#: Patch this to have the thread of that name fail at its first statement after the gate "break" opens.
BREAK_THREAD = None

_polled = False


def _watch(execute, sql, *args):
    global _polled
    thread = threading.current_thread().name
    if thread == BREAK_THREAD and journal.is_open("break"):
        (journal.folder / "break").unlink()
        raise RuntimeError("A fault in the worker's own code")
    result = execute(sql, *args)
    poll = sql.startswith(due.LANES)
    if NOTE_STATEMENTS:
        journal.note("statement", thread=thread, poll=poll)
    if poll and thread == "MainThread" and not _polled and os.getpid() != os.getpgrp():
        _polled = True
        journal.note("polled")
    return result


@receiver(connection_created)
def _connected(connection, **kwargs):
    journal.note("connected", thread=threading.current_thread().name)
    if _watch not in connection.execute_wrappers:
        connection.execute_wrappers.append(_watch)


@receiver(job_dead)
def _died(job, **kwargs):
    journal.note("job_dead", id=job.id, error_type=job.error_type)


def _end_with(owner):
    """A test run that is killed cannot end its workers."""
    psutil.Process(int(owner)).wait()
    os.killpg(0, signal.SIGKILL)


if _owner := os.environ.get("TEST_OWNER"):
    threading.Thread(target=_end_with, args=(_owner,), daemon=True).start()

for _path, _value in json.loads(os.environ["TEST_PATCH"]).items():
    _module, _, _name = _path.rpartition(".")
    getattr(import_module(_module), _name)  # A patch of a name that has gone would do nothing.
    setattr(import_module(_module), _name, _value)
