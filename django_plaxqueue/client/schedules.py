"""What a worker and an operator do with the stored schedules."""

from dataclasses import dataclass
from datetime import datetime
from time import monotonic
from typing import Any
from uuid import UUID

from django_plaxqueue.client import schedule_deploys, schedule_slots
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs.insert import Sent
from django_plaxqueue.store.schedule_sets import Candidate
from django_plaxqueue.store.schedules import Stored
from django_plaxqueue.values import scalars
from django_plaxqueue.values.cron import Timing

#: Seconds until a slot that someone else is sending is looked at again, in case they die.
LOOK_AGAIN = 0.1
#: After this many seconds run_due() starts no further batch, so that its caller can do other work.
TIME_LIMIT = 1.0

#: By alias, this worker's set of schedules. After a deploy is rolled back, it takes over once the newer
#: workers have stopped, so every poll offers it again.
_offered: dict[str, Candidate] = {}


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
    #: Whether save_schedule() made it. If not, code declares it.
    saved: bool


class SchedulePage(list[ScheduleInfo]):
    """A list that is also a page: pass `next` as `after` for the following one."""

    next: str | None = None

    @property
    def data(self) -> list[ScheduleInfo]:
        return self


def describe(stored: Stored) -> ScheduleInfo:
    return ScheduleInfo(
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
        overdue=stored.overdue,
        error=stored.error,
        saved=stored.saved,
    )


def list_schedules(
    using: str | None = None, *, limit: int | None = None, after: str | None = None
) -> SchedulePage:
    """The schedules in force, by name: all of them, or `limit` of those whose name comes after `after`."""
    if limit is not None:
        scalars.whole(limit, "limit", 1, scalars.MAX_BATCH)
    return page(write_alias(using), limit, after)


def page(using: str, limit: int | None, after: str | None = None, **filters: Any) -> SchedulePage:
    """The same, with the filters of store.schedules.listing()."""
    if after is not None:
        scalars.name(after, "schedule")
    rows = store.listing(using, limit and limit + 1, after, **filters)
    found = SchedulePage(map(describe, rows[:limit]))
    if len(rows) > len(found):
        found.next = found[-1].name
    return found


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
        return schedule_slots.send_now(using, find(using, name, lock=True))


def sync_schedules(using: str | None = None, *, partial: bool = False, force: bool = False) -> None:
    """Store this process's schedules, unless newer ones are in force. A worker does so as it starts.

    `partial` is for a process that may not know every schedule. `force` makes these the newest.
    """
    using = write_alias(using)
    candidate = schedule_deploys.offer(using, partial=partial, newest=force)
    if not partial:
        _offered[using] = candidate


def run_due(using: str) -> float | None:
    """Send the slots that are due, and return the seconds until the next one: 0 if time ran out first.

    A worker calls it every few seconds at least: that is how its schedules are known to be in use.
    """
    candidate, end = _offered.get(using), monotonic() + TIME_LIMIT
    found = store.poll(using, candidate)
    if found.sets_changed and candidate:
        schedule_deploys.reconcile(using, candidate, partial=False)
        found = store.poll(using, candidate)
    while found.due:
        sent = False
        for names in found.due:
            if sent and monotonic() > end:
                return 0.0
            sent |= schedule_slots.send_due(using, names)
        found = store.poll(using, candidate)
        if found.due and (not sent or monotonic() > end):
            return 0.0 if sent else LOOK_AGAIN
    return found.wait


alist_schedules = twin(list_schedules)
apause_schedule = twin(pause_schedule)
aresume_schedule = twin(resume_schedule)
arun_schedule = twin(run_schedule)


def find(using: str, name: str, *, lock: bool = False) -> Stored:
    for stored in store.named(using, name, lock=lock):
        return stored
    raise NotFound(f"There is no schedule {name!r}. One that code declares is stored when its worker starts.")


def _set_paused(name: str, using: str, paused: bool) -> None:
    scalars.name(name, "schedule")
    with store.locking(using):
        stored = find(using, name, lock=True)
        if stored.paused != paused:
            store.set_paused(using, stored, paused, schedule_slots.next_slot(stored.definition, stored.now))
