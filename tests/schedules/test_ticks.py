from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.db import connection, transaction

from django_plaxqueue import audit_entries, create_primitive, get_primitive, get_queue, schedule
from django_plaxqueue.client.schedules import (
    list_schedules,
    pause_schedule,
    resume_schedule,
    run_due,
    run_schedule,
    sync_schedules,
)
from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.models import Schedule
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store import time_travel
from tests.schedules.helpers import HOUR, jobs, tick

pytestmark = pytest.mark.django_db
reports = get_queue("reports")


def start(*names, **options):
    """Store hourly schedules, with their clocks at half past an hour to come. Return the next slot."""
    for name in names or ["report"]:
        schedule(name, **{"every": "1h", "queue": reports} | options)
    sync_schedules()
    half_past = datetime.now(UTC).replace(minute=30, second=0, microsecond=0) + timedelta(hours=2)
    Schedule.objects.update(reached_at=half_past, next_at=half_past + timedelta(minutes=30))
    return half_past + timedelta(minutes=30)


def test_declaring_makes_no_query(django_assert_num_queries):
    with django_assert_num_queries(0):
        schedule("report", cron="@daily", queue=get_primitive("other").queue("reports"))


def test_a_new_schedule_waits_for_its_first_slot():
    assert run_due("default") is None
    schedule("report", cron="0 0 29 2 *", timezone="Asia/Tokyo", queue="reports")
    sync_schedules()
    [info] = list_schedules()
    assert run_due("default") == pytest.approx((info.next_run - datetime.now(UTC)).total_seconds(), abs=60)
    assert (f"{info.next_run:%m-%d %H:%M}", info.last_run, jobs()) == ("02-28 15:00", None, [])


def test_nothing_due_is_one_statement(django_assert_num_queries):
    start("a", "b", "c")
    with django_assert_num_queries(1):
        assert run_due("default") == HOUR / 2


def test_a_slot_gets_one_job_even_after_a_purge():
    body = {"z": "\x00", "a": 1e22}
    slot = start(body=body, priority=5, max_attempts=None, meta={"tenant": 7}, concurrency_key="k")
    assert tick(HOUR / 2) == HOUR
    [job] = reports.receive(max=10)
    assert (job.slot, job.priority, job.max_attempts, job.meta) == (slot, 5, None, {"tenant": 7})
    assert list(job.body.items()) == list(body.items())
    [info] = list_schedules()
    assert (info.last_run, info.last_job_id, info.next_run) == (slot, job.id, slot + timedelta(hours=1))
    assert [entry.actor for entry in audit_entries(action="send").data] == ["schedule report"]
    job.delete()
    sync_schedules()
    tick(HOUR - 1)
    assert jobs() == []


@pytest.mark.parametrize(("missed", "hours"), [("one", [23]), ("all", range(24)), ("none", [])])
def test_a_day_without_workers(missed, hours):
    slot = start(missed=missed)
    tick(24 * HOUR)
    assert jobs() == [slot + timedelta(hours=n) for n in hours]
    tick(HOUR / 2)
    assert jobs()[len(hours) :] == [slot + timedelta(hours=24)]


def test_catching_up_is_bounded():
    start(missed="all")
    tick(5000 * HOUR)
    assert len(jobs()) == 1000
    assert {later - earlier for earlier, later in pairwise(jobs())} == {timedelta(hours=1)}


def test_without_overlap_a_slot_is_skipped_while_the_last_job_is_unfinished():
    slot = start(overlap=False)
    tick(HOUR)
    tick(HOUR)
    [job] = reports.receive(lease="1d")
    tick(HOUR)
    job.dead_letter("no")
    tick()
    assert jobs() == [slot]
    tick(HOUR)
    assert jobs() == [slot, slot + timedelta(hours=3)]


def test_pause_and_resume():
    slot = start()
    pause_schedule("report")
    assert tick(3 * HOUR) is None
    [info] = list_schedules()
    assert (info.paused, info.next_run, info.overdue) == (True, None, False)
    resume_schedule("report")
    tick()
    assert jobs() == []
    time_travel.advance("default", HOUR)
    resume_schedule("report")  # A second resume must not swallow the slot that is due.
    tick()
    assert jobs() == [slot + timedelta(hours=3)]
    actions = [entry.action for entry in audit_entries(queue="reports").data]
    assert sorted(actions) == ["define_schedule", "pause_schedule", "resume_schedule", "send"]


def test_overdue():
    start()
    time_travel.advance("default", HOUR / 2 + 60)
    assert not list_schedules()[0].overdue
    time_travel.advance("default", 1)
    assert list_schedules()[0].overdue


def test_run_now_leaves_the_next_slot_alone_and_joins_the_transaction():
    slot = start(body=1)
    with transaction.atomic():
        run_schedule("report")
        transaction.set_rollback(True)
    sent = run_schedule("report")
    [info] = list_schedules()
    assert (jobs("id"), info.last_job_id, info.next_run) == ([sent.id], sent.id, slot)


@pytest.mark.parametrize("action", [pause_schedule, resume_schedule, run_schedule])
def test_a_wrong_name(action):
    with pytest.raises(NotFound, match="no schedule 'nope'"):
        action("nope")
    with pytest.raises(InvalidArgument):
        action("no\x00pe")


def test_a_failed_advance_takes_its_job_with_it(monkeypatch):
    slot = start()
    with monkeypatch.context() as patch:
        patch.setattr(store, "advance", lambda *args: connection.cursor().execute("SELECT 1 / 0"))
        tick(HOUR / 2)
    assert jobs() == []
    tick(store.RETRY)
    assert jobs() == [slot]


def test_faulty_schedules_stop_no_others_and_are_logged_once(caplog):
    paused, deleted = create_primitive("paused"), create_primitive("deleted")
    schedule("a-paused", every="1h", queue=paused.queue("late"))
    schedule("b-deleted", every="1h", queue=deleted.queue("never"))
    schedule("c-absent", every="1h", queue=get_primitive("absent").queue("late"))
    schedule("d-mangled", every="1h", queue="never")
    slot = start("e-good")
    mangled = Schedule.objects.filter(name="d-mangled")
    mangled.update(definition=mangled.get().definition | {"timing": {"cron": "x", "timezone": "UTC"}})
    paused.pause()
    deleted.delete()

    assert 0 < tick(HOUR) <= store.RETRY
    tick(store.RETRY)
    assert jobs("queue") == ["reports"]
    assert sorted(record.schedule for record in caplog.records) == ["b-deleted", "c-absent", "d-mangled"]
    assert [(bool(info.error), info.overdue) for info in list_schedules()] == [(True, True)] * 4 + [
        (False, False)
    ]

    paused.resume()
    create_primitive("absent")
    tick(store.RETRY)
    assert (jobs("queue"), jobs()) == (["reports", "late", "late"], [slot] * 3)
    assert list_schedules()[0].error is None


class Stamp:
    count = 0

    def on_send(self, meta):
        Stamp.count += 1
        meta["stamp"] = Stamp.count


class Shout:
    encode = decode = staticmethod(str.upper)


def test_the_codec_applies_and_middleware_sees_each_tick(settings):
    settings.PLAXQUEUE = {"MIDDLEWARE": [f"{__name__}.Stamp"]}
    start(queue=get_queue("reports", codec=Shout), body="hello", missed="all")
    tick(2 * HOUR)
    assert (jobs("body"), jobs("meta")) == (["HELLO"] * 2, [{"stamp": 1}, {"stamp": 2}])


@pytest.mark.django_db(databases=["default", "other"])
def test_a_schedule_lives_in_its_queues_database():
    schedule("far", every="1h", queue=get_queue("reports", using="other"))
    for alias in ("default", "other"):
        sync_schedules(alias)
        tick(HOUR, alias)
    assert (list_schedules(), jobs(), len(jobs(using="other"))) == ([], [], 1)


def test_without_use_tz(settings):
    slot = start()
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Kolkata"
    local = slot.replace(tzinfo=None) + timedelta(hours=5, minutes=30)
    assert list_schedules()[0].next_run == local
    tick(HOUR)
    assert reports.receive()[0].slot == local
