"""Sending the jobs of schedules whose slots have come."""

import json
import logging
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.client.sending import encode_meta
from django_plaxqueue.errors import NotFound, Paused, PlaxQueueError
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store.db.database import transaction
from django_plaxqueue.store.jobs.insert import Sent
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.schedules import Stored
from django_plaxqueue.store.statements import acting_as
from django_plaxqueue.values import scalars
from django_plaxqueue.values.cron import Timing

logger = logging.getLogger("django_plaxqueue")

#: A batch takes no further schedule once it has this many jobs. The rest stay due.
MAX_JOBS = 5000


class Due(NamedTuple):
    schedule: Stored
    jobs: list[Row]
    next_slot: datetime


def next_slot(definition: dict[str, Any], now: datetime) -> datetime:
    return next(Timing(**definition["timing"]).after(now))


def send_due(using: str, names: list[str]) -> bool:
    """Send the slots of these schedules in one transaction. False if others had taken them all."""
    with store.locking(using):
        locked = store.lock_due(using, names)
        by_queue: dict[object, list[Due]] = {}
        room = MAX_JOBS
        for stored in locked:
            try:
                due = _due(stored)
            except Exception as error:  # Middleware can raise anything.
                _fail(using, [stored], error)
                continue
            # One may have been pointed at another queue since the poll.
            by_queue.setdefault((stored.primitive_id, stored.definition["queue"]), []).append(due)
            if (room := room - len(due.jobs)) <= 0:
                break
        for batch in by_queue.values():
            _send_and_advance(using, batch)
    return bool(locked)


def send_now(using: str, stored: Stored) -> Sent:
    return _send(using, [Due(stored, _jobs(stored, [stored.now]), stored.next_at)])[0]


def _due(stored: Stored) -> Due:
    definition = stored.definition
    slots, following = _slots(
        Timing(**definition["timing"]), stored.next_at, stored.now, definition["missed"]
    )
    skipped = stored.unfinished and not definition["overlap"]
    return Due(stored, [] if skipped else _jobs(stored, slots), following)


@lru_cache(maxsize=64)  # The schedules of a batch often share their timing, and cron is slow to evaluate.
def _slots(timing: Timing, first: datetime, now: datetime, missed: str) -> tuple[list[datetime], datetime]:
    return timing.due(first, now, missed), next(timing.after(now))


def _jobs(stored: Stored, slots: Sequence[datetime]) -> list[Row]:
    rows = [{**stored.definition["row"], "slot": slot} for slot in slots]
    for row in rows:
        if meta := encode_meta(json.loads(stored.definition["meta"])):
            row["meta"] = meta
    return rows


def _send_and_advance(using: str, batch: list[Due]) -> None:
    schedules = [due.schedule for due in batch]
    actor = f"schedule {schedules[0].name}" if len(batch) == 1 else "schedules"
    try:
        with acting_as(actor), transaction(using):
            if sending := [due for due in batch if due.jobs]:
                _send(using, sending)
            store.advance(using, schedules, [due.next_slot for due in batch])
    except Exception as error:
        if len(batch) == 1 or isinstance(error, Paused | NotFound):
            _fail(using, schedules, error)
            return
        for due in batch:  # The fault may lie with one of them, which must not hold up the rest.
            _send_and_advance(using, [due])


def _send(using: str, batch: list[Due]) -> list[Sent]:
    """Send to the one queue of these schedules, and return each one's last job."""
    stored = batch[0].schedule
    locator = Locator(using, stored.primitive_id, stored.definition["group"], stored.definition["primitive"])
    sent = iter(
        Queue(locator, stored.definition["queue"]).send_rows([row for due in batch for row in due.jobs])
    )
    lasts = [[next(sent) for _ in due.jobs][-1] for due in batch]
    store.record_runs(using, [due.schedule for due in batch], [last.id for last in lasts])
    return lasts


def _fail(using: str, schedules: list[Stored], error: Exception) -> None:
    """Leave the slots due, to be tried again. A lasting fault is logged once."""
    reason = scalars.storable(str(error) if isinstance(error, PlaxQueueError) else type(error).__name__)
    store.record_failure(using, schedules, reason)
    new = [stored.name for stored in schedules if stored.error != reason]
    if new and not isinstance(error, Paused):
        logger.error("Schedule %r cannot send its job", new[0], exc_info=error, extra={"schedule": new[0]})
