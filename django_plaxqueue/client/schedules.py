"""Storing the declared schedules, sending their slots, and what an operator does with them."""

import hashlib
import json
import logging
import sys
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.apps import apps

from django_plaxqueue.client import declarations
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.sending import encode_meta
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import NotFound, Paused, PlaxQueueError
from django_plaxqueue.store import schedule_sets
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store.db.database import transaction, write_alias
from django_plaxqueue.store.jobs.insert import Sent
from django_plaxqueue.store.queries import read
from django_plaxqueue.store.schedule_sets import Candidate
from django_plaxqueue.store.schedules import Stored
from django_plaxqueue.store.statements import acting_as
from django_plaxqueue.values import scalars
from django_plaxqueue.values.cron import LATE, Timing

logger = logging.getLogger("django_plaxqueue")

#: Seconds until a slot that someone else is sending is looked at again, in case they die.
LOOK_AGAIN = 0.1

#: By name, each schedule's module and definition. A faulty declaration has None.
Definitions = dict[str, tuple[str, dict[str, Any]] | None]

#: By alias, what this worker has offered. In a rollback it wins later, when the newer workers stop.
_offered: dict[str, tuple[Candidate, Definitions]] = {}


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A stored schedule. `str(timing)` is fit to show."""

    name: str
    timing: Timing
    missed: str
    overlap: bool
    #: None if the primitive is given by a name that does not exist.
    primitive_id: UUID | None
    queue: str
    task: str | None
    paused: bool
    #: None while it is paused.
    next_run: datetime | None
    last_run: datetime | None
    last_job_id: int | None
    #: Whether a slot has been due for more than a minute.
    overdue: bool
    #: Why the due slot could not be sent.
    error: str | None


def list_schedules(using: str | None = None) -> list[ScheduleInfo]:
    """The schedules in force, by name."""
    return [
        ScheduleInfo(
            name=stored.name,
            timing=Timing(**stored.definition["timing"]),
            missed=stored.definition["missed"],
            overlap=stored.definition["overlap"],
            primitive_id=stored.primitive_id,
            queue=stored.definition["queue"],
            task=stored.definition["row"].get("task"),
            paused=stored.paused,
            next_run=None if stored.paused else scalars.site_time(stored.next_at),
            last_run=stored.last_run_at and scalars.site_time(stored.last_run_at),
            last_job_id=stored.last_job_id,
            overdue=not stored.paused and stored.now.timestamp() - stored.next_at.timestamp() > LATE.seconds,
            error=stored.error,
        )
        for stored in store.read_all(write_alias(using))
    ]


def pause_schedule(name: str, using: str | None = None) -> None:
    """Send nothing until resume_schedule(). The pause outlasts restarts and edits."""
    _set_paused(name, write_alias(using), True)


def resume_schedule(name: str, using: str | None = None) -> None:
    """Go on from the next slot. Those that passed during the pause get no job."""
    _set_paused(name, write_alias(using), False)


def run_schedule(name: str, using: str | None = None) -> Sent:
    """Send a schedule's job now, even while it is paused. Its next slot stays where it is."""
    name, using = scalars.name(name, "schedule"), write_alias(using)
    with store.locking(using):
        stored = _lock(using, name)
        return _send(using, stored, [stored.now])


def sync_schedules(using: str | None = None, *, partial: bool = False, force: bool = False) -> None:
    """Store this process's schedules, unless newer ones are in force. A worker does so as it starts.

    `partial` is for a process that may not know every schedule. `force` makes these the newest.
    """
    using = write_alias(using)
    definitions = _definitions(using)
    digest = hashlib.sha256(json.dumps([partial, definitions], sort_keys=True).encode()).hexdigest()
    candidate, in_force = schedule_sets.offer(using, digest, partial=partial, newest=force)
    if not partial:
        _offered[using] = (candidate, definitions)
    if not in_force:
        _store(using, candidate, definitions, partial)


def run_due(using: str) -> float | None:
    """Send the slots that are due, and return the seconds until the next one.

    A worker calls it every few seconds at least: that is how its schedules are known to be in use.
    """
    candidate, definitions = _offered.get(using, (None, {}))
    found = store.poll(using, candidate)
    if found.wins and candidate:
        _store(using, candidate, definitions, partial=False)
        found = store.poll(using, candidate)
    if not found.due:
        return found.wait
    for name in found.due:
        _tick(using, name)
    found = store.poll(using, candidate)
    return LOOK_AGAIN if found.due else found.wait


alist_schedules = twin(list_schedules)
apause_schedule = twin(pause_schedule)
aresume_schedule = twin(resume_schedule)
arun_schedule = twin(run_schedule)


def _definitions(using: str) -> Definitions:
    found: Definitions = {}
    for declaration in declarations.declared:
        try:
            alias, definition = declaration.define()
        except declarations.OtherBackend:
            continue
        except Exception:  # A codec or a task's key function can raise anything.
            logger.exception("Schedule %r is faulty, and was not stored", declaration.name)
            found[str(declaration.name)] = None
        else:
            if alias == using:
                found[declaration.name] = (declaration.module, definition)
    return found


def _store(using: str, candidate: Candidate, definitions: Definitions, partial: bool) -> None:
    with store.locking(using):
        if not schedule_sets.take_over(using, candidate):
            return
        before = {stored.name: stored for stored in store.read_all(using, lock=True)}
        for name, declared in definitions.items():
            old = before.pop(name, None)
            if declared is None or (old and declared == (old.module, old.definition)):
                continue
            module, definition = declared
            if old and old.definition["timing"] == definition["timing"]:
                next_at = old.next_at  # It may have come due during this very deploy.
            else:
                next_at = _next_slot(definition, old.now if old else read.now(using))
            store.define(using, name, definition, module, next_at)
        searched = {*sys.modules, *(f"{app.name}.queues" for app in apps.get_app_configs())}
        for old in before.values():
            if not partial or old.module in searched:
                store.remove(using, old)


def _tick(using: str, name: str) -> None:
    with acting_as(f"schedule {name}"), store.locking(using):
        for stored in store.lock_if_due(using, name):
            definition = stored.definition
            try:
                with transaction(using):
                    slots = Timing(**definition["timing"]).due(
                        stored.next_at, stored.now, definition["missed"]
                    )
                    if slots and (definition["overlap"] or not stored.unfinished):
                        _send(using, stored, slots)
                    store.advance(using, stored, _next_slot(definition, stored.now))
            except Exception as error:
                # The slot stays due, and the other schedules go on.
                known = isinstance(error, PlaxQueueError)
                reason = scalars.storable(str(error) if known else type(error).__name__)
                store.record_failure(using, stored, reason)
                if reason != stored.error and not isinstance(error, Paused):
                    logger.exception("Schedule %r cannot send its job", name, extra={"schedule": name})


def _send(using: str, stored: Stored, slots: list[datetime]) -> Sent:
    definition = stored.definition
    locator = Locator(using, stored.primitive_id, definition["group"], definition["primitive"])
    rows = [{**definition["row"], "slot": slot} for slot in slots]
    for row in rows:
        if meta := encode_meta(json.loads(definition["meta"])):
            row["meta"] = meta
    last = Queue(locator, definition["queue"]).send_rows(rows)[-1]
    store.record_run(using, stored, last.id)
    return last


def _set_paused(name: str, using: str, paused: bool) -> None:
    scalars.name(name, "schedule")
    with store.locking(using):
        stored = _lock(using, name)
        if stored.paused != paused:
            store.set_paused(using, stored, paused, _next_slot(stored.definition, stored.now))


def _lock(using: str, name: str) -> Stored:
    for stored in store.lock(using, name):
        return stored
    raise NotFound(f"There is no schedule {name!r}. One is stored when a worker that declares it starts.")


def _next_slot(definition: dict[str, Any], now: datetime) -> datetime:
    return next(Timing(**definition["timing"]).after(now))
