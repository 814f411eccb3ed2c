"""Settling the jobs that a child process held when it ended."""

from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.claimed import AT, Row, held_by
from django_plaxqueue.store.jobs.settle import Action, Outcome, settle
from django_plaxqueue.store.statements import Address
from django_plaxqueue.worker import sessions
from django_plaxqueue.worker.connection import WorkerConnection
from django_plaxqueue.worker.failures import crash, failure, timed_out
from django_plaxqueue.worker.handlers import NOT_LOADED, ON_SUCCESS, Handler
from django_plaxqueue.worker.routes import Routes
from django_plaxqueue.worker.shared import Entry, SharedAttempts, State


class ProcessEnd(NamedTuple):
    exit_code: int | None
    #: When the supervisor killed it, and whether that was for a job which would not stop.
    killed_at: float | None
    for_a_job: bool


def recover(routes: Routes, name: str, label: str, shared: SharedAttempts, end: ProcessEnd) -> None:
    # By token too: a job that the process had claimed twice must not get the first attempt's outcome.
    entries = {(entry.id, entry.token): entry for entry in shared.entries()}
    in_process = [e for e in entries.values() if e.state in (State.ON_THREAD, State.ON_LOOP)]

    def settle_held() -> None:
        if end.exit_code:
            # This also ends a claim that was on its way, so that no job is leased after the next line.
            sessions.end_sessions(routes.using, label)
        groups: defaultdict[tuple[Address, Action], list[Outcome]] = defaultdict(list)
        for address, row in held_by(routes.using, name):
            entry = entries.get((row[AT["id"]], row[AT["token"]]))
            action, outcome = _outcome(routes, address, row, entry, end, alone=in_process == [entry])
            groups[address, action].append(outcome)
        for (address, action), outcomes in groups.items():
            settle(address, action, outcomes)
        if entries:
            leases.free_keys(routes.using, list(entries))

    with closing(WorkerConnection(routes.using)) as connection:
        connection.retry(settle_held)


def _outcome(
    routes: Routes, address: Address, row: Row, entry: Entry | None, end: ProcessEnd, *, alone: bool
) -> tuple[Action, Outcome]:
    plain = Outcome(row[AT["id"]], row[AT["token"]])
    if entry is None or entry.state in (State.WAITING, State.ISOLATED):
        return "release", plain
    if entry.state == State.SUCCEEDED:
        return ON_SUCCESS[_handler(routes, address, row).on_success], plain
    if end.killed_at is not None and entry.deadline < end.killed_at:
        handler = _handler(routes, address, row)
        return failure(address.using, handler, row, timed_out(handler, " It did not stop, and was killed."))
    if end.killed_at is not None and not end.for_a_job:
        return "release", plain
    return crash(row, end.exit_code, alone=alone and end.killed_at is None)


def _handler(routes: Routes, address: Address, row: Row) -> Handler:
    if task := row[AT["task"]]:
        return (routes.tasks and routes.tasks.handler(task)) or NOT_LOADED
    route = routes.at(address, tasks=False)
    return (route and route.handler) or NOT_LOADED
