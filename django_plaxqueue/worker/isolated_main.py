"""A process that runs one job at a time on its main thread, for the child that started it.

The child claims the jobs and stores their outcomes, so this needs no connection of its own.
"""

import fcntl
import os
import pickle
import sys
import time
import traceback
from contextlib import suppress
from contextvars import copy_context
from itertools import takewhile
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, NamedTuple

from django.db import Error

from django_plaxqueue.client.job import PROGRESS_EVERY
from django_plaxqueue.store.jobs.claim import AT, Row
from django_plaxqueue.worker import job_process
from django_plaxqueue.worker.attempt import Attempt, Ending, Run
from django_plaxqueue.worker.connection import WorkerConnection
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.failures import JobError
from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.handlers import NOT_LOADED
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.routes import PrimitiveName
from django_plaxqueue.worker.shared import SharedAttempts, State
from django_plaxqueue.worker.threads import start_thread


class Work(NamedTuple):
    primitive: PrimitiveName
    queue: str
    #: Each attempt's row and slot.
    attempts: list[tuple[Row, int]]


class Stack(NamedTuple):
    """Sent at a timeout, in case the job never gets to report where it was."""

    text: str


class Reply(NamedTuple):
    endings: list[Ending]
    timed_out: bool
    #: It is short of memory or descriptors, and should not be used again.
    must_retire: bool


def main(channel: Connection, options: Options, worker: str, label: str, memory: int, lifeline: int) -> None:
    # When the lifeline closes, the kernel sends this group SIGIO, which is fatal. No Python code has to run.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    # The child decides when its jobs stop.
    job_process.set_up(options, worker, label, on_signal=lambda: None)
    Runner(channel, options, SharedAttempts.open(memory)).serve()


class Runner:
    def __init__(self, channel: Connection, options: Options, shared: SharedAttempts) -> None:
        self._channel, self._options, self._shared = channel, options, shared
        self._routes = options.routes()
        self._executor, self._connections = Executor(self._routes.tasks), HandlerConnections()
        self._timed_out = False

    def serve(self) -> None:
        start_thread("progress", self._write_progress)
        with suppress(EOFError, ConnectionError):
            while True:
                run = self._attempts(self._channel.recv())
                if run[0].handler is not NOT_LOADED or self._executor.load_task(run[0], State.ISOLATED):
                    self._run(run)
                timed_out = self._timed_out or run[0].has_timed_out(time.monotonic())
                must_retire = job_process.reason_to_retire(self._options) is not None
                _flush_output()
                self._channel.send(Reply([_portable(attempt) for attempt in run], timed_out, must_retire))

    def _attempts(self, work: Work) -> Run:
        route = self._routes.find(work.primitive, work.queue, work.attempts[0][0][AT["task"]] is not None)
        if route is None:
            raise LookupError(f"Queue {work.queue} has lost its handler since the worker started.")
        handler = route.handler or NOT_LOADED
        return tuple(Attempt(route, handler, row, self._shared, slot) for row, slot in work.attempts)

    def _run(self, run: Run) -> None:
        connections = self._connections
        connections.prepare(time.monotonic())
        copy_context().run(self._executor.run_here, run, connections, connections.finish, self._on_timeout)
        with suppress(Error):
            self._executor.progress.flush(run)

    def _on_timeout(self, frame: FrameType | None) -> None:
        self._timed_out = True
        _flush_output()
        frames = takewhile(
            lambda each: each[0].f_globals.get("__name__") != Executor.__module__, traceback.walk_stack(frame)
        )
        self._channel.send(Stack("".join(traceback.StackSummary.extract(reversed(list(frames))).format())))

    def _write_progress(self) -> None:
        progress, connection = self._executor.progress, None
        while True:
            time.sleep(PROGRESS_EVERY / 2)
            if progress.postponed:
                connection = connection or WorkerConnection(self._options.using)
                connection.retry(progress.flush)


def _flush_output() -> None:
    """The process may be killed next."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


class _Packed(Exception):
    """An exception on its way to the child's log. Its traceback cannot be pickled, so it becomes a note."""

    def __reduce__(self) -> tuple[Any, ...]:
        error, text = self.args
        try:
            return _unpack, (pickle.dumps(error), text)
        except Exception:
            return JobError, (text,)


def _unpack(data: bytes, text: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(data)
        error.add_note(f"In its own process:\n{text}")
    except Exception:  # Its class may be one that only the isolated process can import.
        return JobError(text)
    return error


def _portable(attempt: Attempt) -> Ending:
    outcome = attempt.outcome
    if outcome.exception is not None and not isinstance(outcome.exception, JobError):
        outcome.exception = _Packed(outcome.exception, outcome.error)
    return attempt.ending()
