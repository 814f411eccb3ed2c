"""Roll-ups, depths and problems."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_plaxqueue import Message, create_primitive, get_queue, models
from django_plaxqueue.client import health
from django_plaxqueue.client.health import problems
from django_plaxqueue.client.stats import depths, totals
from django_plaxqueue.client.workers import list_workers
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.values.records import UNKNOWN_TASK
from tests.admin.support import add_schedule, add_worker, age, finish, kill, links, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")


def sample(outcome="done", count=1, minutes=0, queue="emails", **times):
    at = timezone.now() - timedelta(minutes=minutes)
    models.Sample.objects.create(queue=queue, outcome=outcome, count=count, at=at, **times)


def kinds(**scope):
    return [problem.kind for problem in problems(**scope)]


def test_percentiles_come_from_all_folds_and_survive_a_purge(operator):
    finish(emails, "ack")
    emails.purge("done")
    for part in (range(1, 501), range(501, 1001)):
        sample(count=500, waits=[n / 10 for n in part], runs=[0.0, -1.0])
        rollups.roll_up("default")
    for span in ("15m", "hour", "day", "week"):
        throughput, _, wait, run = operator.open("overview_queue", queue="emails", span=span).context[
            "charts"
        ]
        assert throughput.series[0].figure == "1,001"
        # The true figures are 50 and 95 seconds.
        assert [series.figure for series in wait.series] == ["49 s", "1.6 min"]
        assert run.series[0].figure.endswith(" ms")
    assert "1001 done and 0 failed" in operator.read("overview_changelist")


def test_old_spans_expire_and_the_totals_stay():
    sample(minutes=120, count=2)
    sample(minutes=9 * 1440, count=3)
    rollups.roll_up("default")
    assert dict(models.Rollup.objects.values_list("step", "done")) == {0: 5, 1800: 2, 10_800: 2}
    age(models.Rollup, 8 * 1440, "expires_at")
    assert [each.done for each in totals()] == [5]
    assert models.Rollup.objects.count() == 1
    age(models.Rollup, 31 * 1440, "expires_at")
    sample()
    assert [each.done for each in totals()] == [6]
    age(models.Rollup, 31 * 1440, "expires_at")
    assert totals() == []


def test_an_idle_fold_is_one_statement(django_assert_num_queries):
    with django_assert_num_queries(1):
        rollups.roll_up("default")


@pytest.mark.django_db(transaction=True)
def test_folds_at_the_same_time_count_each_sample_once():
    def work(_):
        for n in range(25):
            sample(queue=f"q{n % 3}")
            rollups.roll_up("default")
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sum(each.done for each in totals()) == 100


@pytest.mark.django_db(transaction=True)
def test_samples_are_folded_with_no_worker_and_no_admin(monkeypatch):
    monkeypatch.setattr(rollups, "CLAIMS_TO_A_FOLD", 5)
    finish(emails, "ack", count=20)
    assert models.Sample.objects.count() <= 5


def test_depths_are_capped_and_know_the_oldest_wait():
    kill(count=2)
    emails.send_batch([Message(n, priority=n) for n in range(5)] + [Message(1, delay="1h")])
    emails.receive()
    emails.send(1, concurrency_key="k")
    age(models.Job, 10, "run_at", priority=1)
    [depth] = depths()
    assert (depth.ready, depth.delayed, depth.leased, depth.dead) == (5, 1, 1, 2)
    assert 600 <= depth.oldest_wait < 700
    assert depths(cap=3)[0].ready == 3


@pytest.mark.parametrize("options", [{}, {"concurrency_key": "k"}])
def test_due_work_needs_a_live_worker(options):
    emails.send(1, delay="1h", **options)
    assert kinds() == []
    emails.send(1, **options)
    add_worker("elsewhere", queues=["other"], any_task=True)
    assert kinds() == ["no_worker"]
    add_worker()
    assert kinds() == []
    age(models.Worker, 60, "seen_at")
    assert kinds() == ["no_worker"]


def test_a_consumer_that_is_no_worker_counts_while_it_is_at_work():
    finish(emails, "ack")
    emails.send(1)
    assert kinds() == []
    age(models.Rollup, 3, "start")
    assert kinds() == ["no_worker"]
    emails.receive()
    emails.send(2, delay="1h")
    assert kinds() == []
    age(models.Job, 1, "lease_until")
    assert kinds() == ["no_worker"]


def test_a_backlog_is_a_problem_only_while_it_grows():
    add_worker()
    emails.send(1)
    age(models.Job, 10, "run_at")
    sample(waits=[300])
    [problem] = problems()
    assert problem.message == "Queue emails is behind: its oldest job has waited 10\xa0minutes."
    sample(waits=[1200, 1200])
    assert kinds() == []


def test_dead_letters_are_a_problem_while_they_are_new_and_unmended():
    emails.cancel(emails.send(1).id)
    assert kinds() == []
    [id] = kill()
    [problem] = problems()
    assert (problem.kind, problem.queue, problem.since) == ("dead", "emails", emails.get(id).completed_at)
    assert "TimeoutError" in problem.message
    age(models.Job, 61, "completed_at")
    assert kinds() == []


def test_leases_that_keep_expiring():
    sample("lost", 2)
    sample("lost", 50, minutes=20)
    assert kinds() == []
    sample("lost", 1, minutes=3)
    assert kinds() == ["leases"]


def test_a_task_that_no_worker_knows_until_one_runs_it():
    emails.send(1, delay="1m")
    models.Job.objects.update(task="shop.gone", is_task=True, error_type=UNKNOWN_TASK)
    sample("unknown")
    assert [problem.message for problem in problems()] == [
        "Queue emails holds a task that no worker knows: shop.gone."
    ]
    models.Job.objects.update(status="done")
    assert kinds() == []


def test_a_pause_a_hold_and_an_overdue_schedule_in_their_scopes():
    jobs = create_primitive("jobs", group="team")
    jobs.queue("inbox").send(1)
    jobs.pause()
    emails.send(1)
    emails.hold()
    add_schedule(minutes=-5)
    add_schedule("in-time")
    assert kinds() == ["schedule", "paused", "held"]
    assert kinds(group="team") == kinds(primitive=jobs.id) == ["paused"]
    assert kinds(primitive="default") == ["schedule", "held"]


def test_a_table_that_grows_with_no_retention(settings, monkeypatch):
    monkeypatch.setattr(health, "MANY_ROWS", 5)
    finish(emails, "ack", count=5)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE plaxqueue_job, plaxqueue_audit_entry, plaxqueue_archived_job")
    settings.PLAXQUEUE = {"RETENTION": {"audit": "30d"}}
    assert [problem.message[:30] for problem in problems()] == ["About 5 done jobs are kept for"]
    settings.PLAXQUEUE = {"RETENTION": {"audit": "30d", "done": "7d"}}
    assert kinds() == []


def test_the_overview_leads_with_problems_and_their_queues(operator):
    assert "Nothing needs attention." in operator.read("overview_changelist")
    for n in range(60):
        get_queue(f"a{n}").send(1, delay="1h")
    for n in range(5):
        kill(f"z{n}")
    page = operator.open("overview_changelist")
    assert [str(row[0]) for row in page.context["rows"][:6]] == ["z0", "z1", "z2", "z3", "z4", "a0"]
    assert text(page).count("has new dead letters") == 3
    assert "2 more like this" in text(page)
    assert url("deadletter_changelist", queue="z0") in links(page)
    assert operator.read("overview_changelist", problems="all").count("has new dead letters") == 5


def test_a_stalled_worker_is_a_problem_where_it_serves_and_while_it_lives(operator):
    add_worker(stalled=True)
    assert (kinds(), kinds(group="other")) == (["stalled"], [])
    assert "Worker web-1:42 is not storing the outcomes" in operator.read("overview_changelist")
    assert "Stalled" in operator.read("worker_changelist")
    age(models.Worker, 1, "seen_at")
    assert kinds() == []


@pytest.mark.parametrize(
    ("queues", "any_task", "served"),
    [
        (["hooks-*", "!hooks-slow"], False, ["hooks-a"]),
        (["!hooks-slow"], True, ["hooks-a", "mail"]),
        (["!hooks-slow"], False, []),
    ],
)
def test_a_worker_serves_the_tasks_that_its_patterns_select(queues, any_task, served):
    add_worker(queues=queues, any_task=any_task)
    [worker] = list_workers()
    names = ["hooks-a", "hooks-slow", "mail"]
    assert [name for name in names if worker.serves("default", "default", name, tasks=True)] == served
    assert not any(worker.serves("default", "default", name) for name in names)
