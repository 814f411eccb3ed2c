"""Children as tasks: enqueuing them, running them inline, and reading their return values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any
from uuid import UUID

from django.utils import timezone

from django_plaxqueue.backend import registry, results
from django_plaxqueue.backend.calling import caller_for
from django_plaxqueue.backend.enqueuing import PlaxQueueBackend
from django_plaxqueue.backend.framework import AnyTask
from django_plaxqueue.backend.listeners import hears_enqueues
from django_plaxqueue.backend.options import our_backend
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.settling import describe
from django_plaxqueue.client.twins import awaited
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, PlaxQueueError
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs import insert
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.statements import Address
from django_plaxqueue.store.workflows import children
from django_plaxqueue.values import job_options, result_ids, scalars
from django_plaxqueue.values.workflows import MAX_CHILDREN, Call
from django_plaxqueue.workflow.context import Context

#: How many children are in memory at a time.
CHUNK = 2000
#: A child is always a job of its own. These options would merge it with another.
_DROPPED = ("dedupe_key", "debounce_key", "max_delay")


def enqueue(context: Context, calls: Iterable[Call[Any]], gather_id: UUID) -> int:
    """Insert a job for each call, in the caller's transaction, and return how many."""
    parent, numbered, count = _Parent(context), _numbered(calls), 0
    while chunk := list(islice(numbered, CHUNK)):
        parent.enqueue(chunk, gather_id)
        count += len(chunk)
    return count


def run_inline(calls: Iterable[Call[Any]]) -> list[Any]:
    """Run each child once, here, and return the entries that a worker would have stored."""
    entries: list[Any] = []
    for _, call in _numbered(calls):
        task, caller = call.task, caller_for(call.task)
        registry.remember(task)
        body = results.to_body(task, *caller.encode_arguments(call.args, call.kwargs))
        result = results.ready(task, "0", body, timezone.now())
        try:
            value = caller.call(body, result)
            value = awaited(value) if caller.is_async else value
            entries.append([task.module_path, caller.encode_result(value)])
        except Exception as error:
            described = describe(error)
            entries.append({"id": None, "error": described["error"], "error_type": described["error_type"]})
    return entries


def decoder(name: str) -> Callable[[Any], Any]:
    """For a task that a deploy has removed, the value stays JSON."""
    return caller_for(task).decode_result if (task := registry.find(name)) else lambda value: value


def _numbered(calls: Iterable[object]) -> Iterator[tuple[int, Call[Any]]]:
    for position, call in enumerate(calls):
        if not isinstance(call, Call):
            raise InvalidArgument(
                f"Call {position} must be made by workflow.call(task, ...), not {scalars.show(call)}."
            )
        if position == MAX_CHILDREN:
            raise InvalidArgument(f"gather() takes up to {MAX_CHILDREN:,} calls. Give each child more to do.")
        yield position, call


class _Target:
    """Where the calls of one task go, and how they become rows."""

    def __init__(self, task: AnyTask, backend: PlaxQueueBackend, address: Address) -> None:
        self.backend, self.address = backend, address
        self.task, self.to_row = backend.row_maker(task)


class _Parent:
    """Enqueues the children of one step."""

    def __init__(self, context: Context) -> None:
        self._context, self._address, self._options = context, context.address, job_options.current()
        self._primitives: dict[str, UUID] = {}

    def enqueue(self, chunk: list[tuple[int, Call[Any]]], gather_id: UUID) -> None:
        rows: defaultdict[Address, list[tuple[_Target, Row]]] = defaultdict(list)
        for options, calls in groupby(chunk, lambda numbered: numbered[1].options):
            # Each call has its own job_options(). Those in force now may be a generator's, for a later call.
            with job_options.lifted(), job_options.job_options(**job_options.merge(self._options, options)):
                targets: dict[int, _Target] = {}
                for position, call in calls:
                    if (target := targets.get(id(call.task))) is None:
                        target = targets[id(call.task)] = self._target(call.task)
                    rows[target.address].append((target, self._row(target, call, gather_id, position)))
        for address, some in rows.items():
            _insert(address, some)

    def _row(self, target: _Target, call: Call[Any], gather_id: UUID, position: int) -> Row:
        try:
            row = target.to_row(call.args, call.kwargs)
            if "concurrency_key" in row:
                self._refuse_held_key(target, row["concurrency_key"])
        except (PlaxQueueError, TypeError, ValueError) as error:
            error.add_note(f"In call {position}.")
            raise
        for name in _DROPPED:
            row.pop(name, None)
        row["gather_id"], row["position"] = gather_id, position
        return row

    def _target(self, task: AnyTask) -> _Target:
        backend = task.get_backend()
        if not isinstance(backend, PlaxQueueBackend):
            raise InvalidArgument(f"{task.name}() cannot be a child: its backend is not PlaxQueueBackend.")
        if (using := write_alias(backend.locator.using)) != self._address.using:
            raise InvalidArgument(
                f"{task.name}() cannot be a child: its jobs are on database {using!r}, and the workflow is "
                f"on {self._address.using!r}, so they could not commit together."
            )
        if backend.alias not in self._primitives:
            # Children of the workflow's own backend go to the primitive that it runs in, such as a fork.
            at_home = replace(backend.locator, using=None) == replace(self._home, using=None)
            primitive = self._address.primitive if at_home else backend.locator.resolve()[1]
            self._primitives[backend.alias] = primitive
        return _Target(task, backend, Address(using, self._primitives[backend.alias], task.queue_name))

    def _refuse_held_key(self, target: _Target, key: str) -> None:
        if (target.address, key) in self._keys_held:
            raise InvalidArgument(
                f"{target.task.name}() has the concurrency key {key!r}, which this workflow or one above it "
                "keeps while it waits, so the child could never start. Give it another key or queue."
            )

    @cached_property
    def _keys_held(self) -> set[tuple[Address, str]]:
        return children.keys_held(self._address, self._context.attempt.id)

    @cached_property
    def _home(self) -> Locator:
        """The primitive that the workflow's own code names."""
        job = self._context.job
        backend = our_backend(job.body.get("backend", scalars.DEFAULT_NAME)) if job.task else None
        return backend.locator if backend else self._context.attempt.handler.locator


def _insert(address: Address, rows: list[tuple[_Target, Row]]) -> None:
    if heard := hears_enqueues():
        for _, row in rows:
            row["result_secret"] = result_ids.new_secret()
    for (target, row), sent in zip(rows, insert.send(address, [row for _, row in rows]), strict=True):
        if sent.duplicate:
            raise AlreadyExists(
                f"Call {row['position']} cannot be a child: job {sent.id} has its idempotency_key already."
            )
        if heard:
            target.backend.enqueued(target.task, row, sent, is_heard=True)
