"""What a job can be told to do. A body is a list of steps, each a name or a name and its arguments."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from uuid import uuid4

import psutil
from asgiref.sync import sync_to_async
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.utils import timezone, translation

from django_plaxqueue import current_job, get_queue
from tests.waiting import wait_until
from tests.worker.site.probes import journal
from tests.worker.tenants import tenant, trace

_hoard = []


class Steps:
    def __init__(self, job):
        self.job = job

    def note(self, event, **fields):
        journal.note(event, id=self.job.id, queue=self.job.queue, attempt=self.job.attempts, **fields)

    def result(self, value):
        return value

    def fail(self, until_attempt=None):
        if until_attempt is None or self.job.attempts < until_attempt:
            raise ValueError("It went wrong")

    def sleep(self, seconds):
        time.sleep(seconds)

    async def asleep(self, seconds):
        await asyncio.sleep(seconds)

    def hold_gil(self, seconds):
        ctypes.PyDLL(None).usleep(int(seconds * 1e6))

    def wait(self, gate="gate"):
        self.note("waiting")
        journal.wait_at(gate)

    async def await_gate(self, gate="gate"):
        self.note("waiting")
        try:
            while not journal.is_open(gate):
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            self.note("cancelled")
            raise

    def until_stopping(self):
        wait_until(lambda: self.job.stopping, 120)
        self.note("stopping")

    def call(self, method, *args):
        """Call one of the job's methods, and note how that went."""
        try:
            getattr(self.job, method)(*args)
        except Exception as error:
            self.note(method, error=type(error).__name__)
        else:
            self.note(method, error=None)

    def progress(self, *args):
        self.job.progress(*args)

    def ack_by_receipt(self):
        get_queue(self.job.queue).ack(self.job.receipt)

    def be_cancelled(self):
        def cancel():
            get_queue(self.job.queue).cancel(self.job.id)
            connection.close()

        # From another connection, as an operator would.
        operator = threading.Thread(target=cancel)
        operator.start()
        operator.join()

    def write(self):
        User.objects.create(username=uuid4().hex, first_name=self.job.id)

    async def awrite(self):
        await sync_to_async(self.write)()

    def sql(self, text):
        with connection.cursor() as cursor:
            cursor.execute(text)

    def close_connection(self):
        connection.close()

    def open_transaction(self):
        transaction.atomic().__enter__()

    async def aopen_transaction(self):
        await sync_to_async(self.open_transaction)()

    def go_abroad(self):
        translation.activate("de")
        timezone.activate("Asia/Kolkata")

    def look(self):
        return {
            "language": translation.get_language(),
            "zone": timezone.get_current_timezone_name(),
            "tenant": tenant.get(),
            "trace": trace.get(),
            "current": current_job().id,
        }

    def measure(self):
        self.note("memory", rss=psutil.Process().memory_info().rss)

    def hoard(self, megabytes):
        _hoard.append(b"x" * (megabytes << 20))

    def leave_thread(self):
        threading.Thread(target=time.sleep, args=(600,), daemon=False).start()

    def kill_process(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_worker(self):
        os.killpg(0, signal.SIGKILL)

    def exit(self):
        sys.exit(3)

    def subprocess(self):
        return subprocess.check_output(["echo", "hello"], text=True)

    def multiprocessing(self, method):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.map(abs, [-1, -2])


def _calls(job):
    steps = Steps(job)
    steps.note("start")
    for step in job.body or ():
        name, *args = [step] if isinstance(step, str) else step
        yield getattr(steps, name)(*args)
    steps.note("end")


def follow(job):
    """Take the steps, and return what the last one does."""
    return [None, *_calls(job)][-1]


async def afollow(job):
    result = None
    for result in _calls(job):
        if asyncio.iscoroutine(result):
            result = await result
    return result
