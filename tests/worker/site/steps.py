"""What a job can be told to do. A body is a list of steps, each a name or a name and its arguments."""

import asyncio
import ctypes
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from uuid import uuid4

import psutil
import psycopg
from asgiref.sync import sync_to_async
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.utils import timezone, translation

from django_plaxqueue import current_job, get_queue
from tests.waiting import wait_until
from tests.worker.jobs import SLOW_WRITES
from tests.worker.site.probes import journal
from tests.worker.tenants import tenant, trace

SLOW_COPY = "COPY (SELECT repeat('x', 20000), pg_sleep(0.1) FROM generate_series(1, 600)) TO STDOUT"
_hoard = []
_own_thread = ThreadPoolExecutor(1)


def _read_socket():
    near, far = socket.socketpair()
    with near, far:
        near.recv(1)


def _query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(600)")


HANGS = {
    "sleep": lambda: time.sleep(600),
    "socket": _read_socket,
    "query": _query,
    "regex": lambda: re.match(r"(a+)+$", "a" * 60 + "!"),
}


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

    def read_own_record(self):
        return get_queue(self.job.queue).get(self.job.id).status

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

    def sql_value(self, text):
        with connection.cursor() as cursor:
            cursor.execute(text)
            return cursor.fetchone()[0]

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

    def make_garbage(self, megabytes):
        tree = {"data": b"x" * (megabytes << 20), "children": []}
        tree["children"] += [{"parent": tree} for _ in range(100)]

    def connect_elsewhere(self):
        psycopg.connect(os.environ["DATABASE_URL"], dbname="no_such_database")

    def in_thread(self, name, *args):
        _own_thread.submit(getattr(self, name), *args).result()

    def shout(self, megabytes):
        raise ValueError("x" * (megabytes << 20))

    def on_run(self, number, name, *args):
        """Take a step in one of the job's runs only."""
        if len(journal.find("start", id=self.job.id)) == number:
            getattr(self, name)(*args)

    def hang(self, how="sleep"):
        try:
            HANGS[how]()
        finally:
            self.sql("SELECT 1")
            self.note("cleaned up")

    def never_stop(self):
        while True:
            with suppress(BaseException):
                time.sleep(600)

    async def anever_stop(self):
        while True:
            with suppress(BaseException):
                await asyncio.sleep(600)

    async def in_sync(self, name, *args):
        return await sync_to_async(getattr(self, name))(*args)

    async def to_thread(self, name, *args):
        return await asyncio.to_thread(getattr(self, name), *args)

    async def cancel_every_task(self):
        for task in asyncio.all_tasks():
            task.cancel()

    def cancel_own_task_later(self, seconds):
        asyncio.get_running_loop().call_later(seconds, asyncio.current_task().cancel)

    def copy(self):
        try:
            with connection.cursor() as cursor, cursor.copy(SLOW_COPY) as rows:
                list(rows)
        finally:
            self.note("cleaned up")

    def raise_from_plugin(self):
        sys.path.append(str(journal.folder / "plugins"))
        raise import_module("plugin").Failed

    def fork(self):
        multiprocessing.get_context("fork").Process(target=journal.wait_at, args=("fork",)).start()

    def print(self, text):
        print(text)

    def in_transaction(self, *steps):
        with transaction.atomic():
            for name, *args in steps:
                getattr(self, name)(*args)

    def slow_write(self):
        self.sql(
            "INSERT INTO auth_user (username, first_name, last_name, email, password, is_superuser, "
            f"is_staff, is_active, date_joined) SELECT random(), {self.job.id}, '', '', '', false, false, "
            "true, now() FROM pg_sleep(60)"
        )

    def count_slow_writes(self):
        return self.sql_value(f"SELECT count(*) {SLOW_WRITES}")

    def start_programs(self):
        for detached in (False, True):
            _hoard.append(subprocess.Popen(["sleep", "600"], start_new_session=detached))
            self.note("program", program=_hoard[-1].pid)

    def write_elsewhere(self, where):
        if where == "asyncio.run":
            asyncio.run(self.awrite())
        else:
            self.in_thread("write")

    def import_module(self, name):
        return import_module(name).VALUE

    def leave_orphan(self):
        subprocess.run("true & echo", shell=True, check=True, capture_output=True)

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
