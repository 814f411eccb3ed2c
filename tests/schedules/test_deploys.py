"""Which version's schedules are in force. One process here plays each worker in turn."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest
from django.db.models import F

from django_plaxqueue import schedule
from django_plaxqueue.client import declarations, schedules
from django_plaxqueue.client.schedules import list_schedules, pause_schedule, sync_schedules
from django_plaxqueue.models import Schedule, ScheduleSet, Worker
from django_plaxqueue.store import time_travel
from tests.schedules.helpers import HOUR, jobs, tick

pytestmark = pytest.mark.django_db

OLD = {"kept": "old", "dropped": "old"}
NEW = {"kept": "new", "added": "new"}
numbers = count()


def declare(bodies, every="1h", module=__name__):
    declarations.declared.clear()
    for name, body in bodies.items():
        schedule(name, every=every, queue="reports", body=body)
    declarations.declared[:] = [replace(each, module=module) for each in declarations.declared]


class Process:
    def __init__(self, bodies, every="1h", module=__name__):
        blanks = {"pid": 1, "queues": [], "running": [], "processes": 1, "concurrency": 1}
        self.row = Worker.objects.create(name=next(numbers), any_task=False, stopping=False, **blanks)
        declare(bodies, every, module)
        sync_schedules()
        self.memory = dict(schedules._offered)

    def tick(self, after=0):
        schedules._offered.update(self.memory)
        tick(after)

    def stop(self):
        self.row.delete()


def drain_with(bodies):
    declare(bodies)
    sync_schedules(partial=True)


def in_force():
    rows = Schedule.objects.filter(definition__isnull=False)
    return {row.name: row.definition["row"]["body"].strip('"') for row in rows}


def a_minute_passes():
    minute = timedelta(seconds=61)
    ScheduleSet.objects.update(seen_at=F("seen_at") - minute)
    Worker.objects.update(started_at=F("started_at") - minute)


def test_an_old_workers_next_tick_obeys_the_new_code():
    old = Process(OLD)
    Process(NEW)
    old.tick(HOUR)
    assert (in_force(), jobs("body")) == (NEW, ["new", "new"])


def test_an_old_worker_that_restarts_during_the_deploy_changes_nothing():
    Process(OLD).stop()
    new, restarted = Process(NEW), Process(OLD)
    a_minute_passes()
    new.tick()
    restarted.tick()
    assert in_force() == NEW


def test_an_old_worker_that_outlives_the_new_ones_changes_nothing():
    old = Process(OLD)
    Process(NEW).stop()
    a_minute_passes()
    old.tick()
    assert in_force() == NEW


@pytest.mark.parametrize(("old", "new"), [({}, NEW), (OLD, {})], ids=["first", "last"])
def test_having_no_schedules_is_a_version_too(old, new):
    Process(old)
    Process(new)
    Process(old).tick()
    assert in_force() == new


def test_a_rollback_after_a_clean_stop_counts_at_once():
    Process(OLD).stop()
    Process(NEW).stop()
    Process(OLD)
    assert in_force() == OLD


def test_a_rolling_rollback_counts_when_the_new_workers_are_gone_and_can_be_undone():
    Process(OLD).stop()
    Process(NEW)
    back = Process(OLD)
    back.tick()
    assert in_force() == NEW
    a_minute_passes()
    back.tick()
    assert in_force() == OLD
    Process(NEW)
    back.tick()
    assert in_force() == NEW


def test_new_workers_that_were_only_cut_off_win_again():
    Process(OLD)
    new, restarted = Process(NEW), Process(OLD)
    a_minute_passes()
    restarted.tick()
    new.tick()
    restarted.tick()
    assert in_force() == NEW


def test_force_beats_newer_workers():
    Process(OLD)
    new = Process(NEW)
    declare(OLD)
    sync_schedules(force=True)
    new.tick()
    assert in_force() == OLD


def test_a_pause_outlasts_an_edit_a_removal_and_a_rollback():
    Process(OLD).stop()
    pause_schedule("kept")
    pause_schedule("dropped")
    Process(NEW).stop()
    Process(OLD).tick(HOUR)
    assert ([info.paused for info in list_schedules()], jobs()) == ([True, True], [])


def test_a_slot_that_came_due_during_the_deploy_is_kept():
    Process(OLD).stop()
    time_travel.advance("default", HOUR)
    Process({"kept": "new"}).tick()
    assert jobs("body") == ["new"]


def test_a_new_timing_counts_from_now():
    Process(OLD, every="36500d")
    Process(OLD, every="1h").tick(HOUR)
    assert len(jobs()) == 2


def test_a_faulty_edit_leaves_that_schedule_as_it_was(caplog):
    Process(OLD)
    Process({"kept": {"not json"}, "added": "new"})
    assert in_force() == {"kept": "old", "added": "new"}
    assert [record.getMessage() for record in caplog.records] == [
        "Schedule 'kept' is faulty, and was not stored"
    ]


def test_drain_alone_adds_edits_and_removes():
    drain_with(OLD)
    drain_with(NEW)
    drain_with(OLD)
    assert in_force() == NEW
    a_minute_passes()
    drain_with(OLD)
    assert in_force() == OLD


def test_drain_gives_way_to_workers():
    drain_with(NEW)
    Process(OLD)
    drain_with({"newer": "still"})
    assert in_force() == OLD


def test_drain_keeps_the_schedules_of_modules_that_it_has_not_loaded():
    Process(OLD).stop()
    Schedule.objects.filter(name="dropped").update(module="only.workers.load_this")
    drain_with(NEW)
    assert in_force() == OLD | NEW
    Process(NEW)
    assert in_force() == NEW
