"""Schedules that are made at run time."""

from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_plaxqueue import audit_entries, create_primitive, get_primitive, get_queue, schedule
from django_plaxqueue.client import declarations, health, schedule_slots, schedules
from django_plaxqueue.client.saved_schedules import (
    adelete_schedule,
    asave_schedule,
    delete_schedule,
    save_schedule,
)
from django_plaxqueue.client.schedules import list_schedules, pause_schedule, run_due, sync_schedules
from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.models import Job, Schedule
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store import time_travel
from tests.client.helpers import sql, statements
from tests.schedules.helpers import HOUR, jobs, tick
from tests.schedules.test_deploys import NEW, OLD, Process, drain_with, in_force

pytestmark = pytest.mark.django_db

ROWS_READ = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
    WHERE relname = 'plaxqueue_schedule'"""


def save(name="report", **options):
    save_schedule(name, **{"every": "1h", "queue": "reports", "body": name} | options)


def names():
    return [each.name for each in list_schedules()]


def copy_first(count):
    sql(f"""
        INSERT INTO plaxqueue_schedule (name, definition, module, saved, primitive_id, next_at)
        SELECT 'copy-' || n, definition, module, saved, primitive_id, next_at
        FROM (SELECT * FROM plaxqueue_schedule ORDER BY id LIMIT 1) AS first,
            generate_series(1, {count}) n""")


def test_save_replace_and_delete_are_audited():
    save(priority=5, meta={"a": 1})
    tick(HOUR)
    save(body="new")
    tick(HOUR)
    delete_schedule("report")
    tick(HOUR)
    assert (jobs("body"), jobs("priority"), jobs("meta")) == (["report", "new"], [5, 0], [{"a": 1}, None])
    assert not Schedule.objects.exists()
    log = [(entry.action, entry.actor) for entry in reversed(audit_entries(queue="reports").data)]
    assert log == [*[("save_schedule", "code"), ("send", "schedule report")] * 2, ("delete_schedule", "code")]
    with pytest.raises(NotFound, match="no schedule 'report'"):
        delete_schedule("report")


def test_the_async_twins():
    async_to_sync(asave_schedule)("report", cron="@daily", queue="reports")
    assert [(each.name, each.saved) for each in list_schedules()] == [("report", True)]
    async_to_sync(adelete_schedule)("report")
    assert names() == []


def test_both_are_part_of_the_callers_transaction():
    save("kept")
    with transaction.atomic():
        save("added")
        delete_schedule("kept")
        transaction.set_rollback(True)
    assert (names(), len(audit_entries().data)) == (["kept"], 1)


def test_replacing_keeps_a_due_slot_and_a_pause_and_a_new_timing_counts_from_now():
    save()
    time_travel.advance("default", HOUR)
    save(body="same timing")
    tick()
    time_travel.advance("default", HOUR)
    save(every="36500d")
    tick()
    assert jobs("body") == ["same timing"]
    pause_schedule("report")
    save()
    assert list_schedules()[0].paused


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"name": "a b"}, "schedule name"),
        ({"every": None, "cron": "61 * * * *"}, "Bad minute"),
        ({"every": None, "cron": "@daily", "timezone": "Mars"}, "timezone"),
        ({"body": {1}}, "not JSON"),
        ({"delay": "5m"}, "'delay'"),
    ],
)
def test_a_mistake_raises_before_any_sql(mistake, cause, django_assert_num_queries):
    with django_assert_num_queries(0), pytest.raises(InvalidArgument, match=cause):
        save(**mistake)


def test_a_name_that_code_declares_is_refused():
    schedule("report", every="1h", queue="reports", body="code")
    with pytest.raises(InvalidArgument, match="declared in code"):
        save()
    sync_schedules()
    declarations.declared.clear()  # As in another service.
    for call in (save, delete_schedule):
        with pytest.raises(InvalidArgument, match="declared in code"):
            call("report")
    assert in_force() == {"report": "code"}


def test_a_name_is_refused_even_if_this_process_had_not_imported_its_declaration(
    settings, tmp_path, monkeypatch
):
    code = "from django_plaxqueue import schedule\nschedule('report', every='1h', queue='q')"
    (tmp_path / "not_yet_imported.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings.PLAXQUEUE = {"IMPORTS": ["not_yet_imported"]}
    with pytest.raises(InvalidArgument, match="declared in code"):
        save()


def test_deploys_leave_them_alone_even_if_they_declare_the_name(caplog):
    save("added")
    drain_with(OLD)
    Process(NEW)
    assert in_force() == {"kept": "new", "added": "added"}
    assert "a saved schedule has that name" in caplog.text
    delete_schedule("added")
    Process(NEW)
    assert in_force() == NEW


def test_a_name_that_has_left_the_code_starts_afresh():
    Process(OLD)
    pause_schedule("dropped")
    Process(NEW)
    save("dropped")
    tick(HOUR)
    assert "dropped" in jobs("body")


def test_they_go_with_their_primitive_and_snapshots_and_forks_leave_them_alone():
    with pytest.raises(NotFound):
        save(queue=get_primitive("jobs").queue("reports"))
    primitive = create_primitive("jobs")
    primitive.snapshot("before")
    save(queue=get_primitive("jobs").queue("reports"))
    save("elsewhere")
    primitive.restore("before")
    primitive.fork("copy")
    tick(HOUR)
    assert (primitive.count().visible, len(jobs())) == (1, 2)
    primitive.delete()
    assert names() == ["elsewhere"]


def test_paging():
    for name in "edcba":
        save(name)
    first = list_schedules(limit=3)
    last = list_schedules(limit=2, after=first.next)
    assert ([each.name for each in first.data + last], last.next) == (list("abcde"), None)
    for bad in ({"limit": 0}, {"after": "\x00"}):
        with pytest.raises(InvalidArgument):
            list_schedules(**bad)


@pytest.mark.parametrize("analyze", [False, True])
def test_polls_deploys_pages_and_health_do_not_read_them_all(analyze):
    save(every="36500d")
    copy_first(10_000)
    sql("ANALYZE plaxqueue_schedule" if analyze else "DISCARD PLANS")
    for call in (
        sync_schedules,
        lambda: run_due("default"),
        lambda: list_schedules(limit=5),
        health.problems,
    ):
        [(before,)] = sql(ROWS_READ)
        call()
        assert sql(ROWS_READ)[0][0] - before < 20, call


def test_many_that_are_due_at_once_are_sent_in_a_few_bounded_rounds(monkeypatch):
    save(every="36500d")
    copy_first(3 * store.ROUND - 1)
    Schedule.objects.update(next_at=datetime.now(UTC) - timedelta(seconds=1))
    monkeypatch.setattr(schedules, "TIME_LIMIT", 0)
    with statements() as seen:
        waits = [(run_due("default") == 0, len(jobs())) for _ in range(3)]
    assert waits == [(True, store.ROUND), (True, 2 * store.ROUND), (False, 3 * store.ROUND)]
    assert len(seen) < 60
    assert set(Schedule.objects.values_list("last_job_id", flat=True)) == set(jobs("id"))


def test_a_round_reads_its_own_schedules_and_not_all_that_are_due(monkeypatch):
    save(every="36500d")
    copy_first(40 * store.ROUND)
    Schedule.objects.update(next_at=datetime.now(UTC) - timedelta(seconds=1))
    sql("ANALYZE plaxqueue_schedule")
    monkeypatch.setattr(schedules, "TIME_LIMIT", 0)
    [(before,)] = sql(ROWS_READ)
    run_due("default")
    assert len(jobs()) == store.ROUND
    assert sql(ROWS_READ)[0][0] - before < 10 * store.ROUND


def test_in_a_batch_each_keeps_its_own_slots_and_last_job(monkeypatch):
    monkeypatch.setattr(schedule_slots, "MAX_JOBS", 4)
    for name, options in {
        "a": {"missed": "all"},
        "b": {"overlap": False},
        "c": {"missed": "all"},
        "d": {},
    }.items():
        save(name, **options)
    tick(3 * HOUR)
    tick(HOUR)
    assert sorted(jobs("body")) == list("aaaabccccdd")
    for each in list_schedules():
        assert get_queue("reports").get(each.last_job_id).body == each.name
        assert each.last_job_id == Job.objects.filter(body=each.name).latest("slot").id


@pytest.mark.parametrize("part", [{"timing": {"cron": "x", "timezone": "UTC"}}, {"row": {"body": "{"}}])
def test_a_broken_one_holds_up_none_of_its_batch(part):
    for name in "abc":
        save(name)
    broken = Schedule.objects.filter(name="b")
    broken.update(definition=broken.get().definition | part)
    tick(HOUR)
    assert (jobs("body"), bool(broken.get().error)) == (["a", "c"], True)
