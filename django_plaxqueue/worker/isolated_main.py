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
from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.worker import job_process, replies
from django_plaxqueue.worker.attempt import Attempt, Ending, Run
from django_plaxqueue.worker.connection import WorkerConnection
from django_plaxqueue.worker.executor import Executor
from django_plaxqueue.worker.failures import JobError
from django_plaxqueue.worker.handler_connections import HandlerConnections
from django_plaxqueue.worker.handlers import NOT_LOADED
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.routes import PrimitiveName, Route
from django_plaxqueue.worker.shared import SharedAttempts, State
from django_plaxqueue.worker.threads import start_thread


class Work(NamedTuple):
    primitive: PrimitiveName
    queue: str
    #: For each run, the row and the slot of each attempt.
    runs: list[list[tuple[Row, int]]]
    #: No run but the first may start after this time.
    start_by: float


def main(channel: Connection, options: Options, worker: str, label: str, memory: int, lifeline: int) -> None:
    # When the lifeline closes, the kernel sends this group SIGIO, which is fatal. No Python code has to run.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    # The child decides when its jobs stop.
    job_process.set_up(options, worker, label, on_signal=lambda: None)
    JobLoop(channel, options, SharedAttempts.open(memory)).serve()


class JobLoop:
    def __init__(self, channel: Connection, options: Options, shared: SharedAttempts) -> None:
        self._channel, self._options, self._shared = channel, options, shared
        self._routes = options.routes()
        self._executor, self._connections = Executor(self._routes.tasks), HandlerConnections()
        self._timed_out = False

    def serve(self) -> None:
        start_thread("progress", self._write_progress)
        with suppress(EOFError, ConnectionError):
            while True:
                self._work(self._channel.recv())
                self._reply(None)

    def _work(self, work: Work) -> None:
        route = self._route(work)
        for claims in work.runs:
            run = tuple(
                Attempt(route, route.handler or NOT_LOADED, row, self._shared, at) for row, at in claims
            )
            if run[0].handler is not NOT_LOADED or self._executor.load_task(run[0], State.ISOLATED):
                self._run(run)
            timed_out = self._timed_out or run[0].has_timed_out(time.monotonic())
            must_retire = job_process.reason_to_retire(self._options) is not None
            self._reply(
                replies.Ended([_picklable_ending(attempt) for attempt in run], timed_out, must_retire)
            )
            # The time is read after the reply is sent. That is how the child knows what it may take back.
            if timed_out or must_retire or self._shared.stopping or time.monotonic() > work.start_by:
                return

    def _reply(self, reply: replies.Reply) -> None:
        _flush_output()
        replies.send(self._channel.fileno(), reply)

    def _route(self, work: Work) -> Route:
        first_row, _ = work.runs[0][0]
        route = self._routes.find(work.primitive, work.queue, first_row[AT["task"]] is not None)
        if route is None:
            raise LookupError(f"Queue {work.queue} has lost its handler since the worker started.")
        return route

    def _run(self, run: Run) -> None:
        connections = self._connections
        connections.prepare(time.monotonic())
        copy_context().run(self._executor.run_here, run, connections, connections.finish, self._on_timeout)
        with suppress(Error):
            self._executor.progress.flush(run)

    def _on_timeout(self, frame: FrameType | None) -> None:
        self._timed_out = True
        frames = takewhile(
            lambda each: each[0].f_globals.get("__name__") != Executor.__module__, traceback.walk_stack(frame)
        )
        lines = traceback.StackSummary.extract(reversed(list(frames))).format()
        self._reply(replies.Stack("".join(lines)))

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


class _PickledError(Exception):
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


def _picklable_ending(attempt: Attempt) -> Ending:
    outcome = attempt.outcome
    if outcome.exception is not None and not isinstance(outcome.exception, JobError):
        outcome.exception = _PickledError(outcome.exception, outcome.error)
    return attempt.ending()
