"""Sharing work between queues and workers, and what that costs in statements."""

from itertools import accumulate

import pytest

from django_plaxqueue import get_queue
from django_plaxqueue.models import AuditEntry, Job
from tests.waiting import wait_until
from tests.worker.jobs import reaches, send, send_many, sql, states

NOTE_STATEMENTS = {"tests.worker.site.probes.NOTE_STATEMENTS": True}
#: So that quick jobs count as quick on a busy machine too.
ALL_QUICK = {f"django_plaxqueue.worker.backlog.{name}": 10 for name in ("PREFETCH", "SOON", "QUICK")}


def most_at_once(journal, queue):
    steps = {"start": 1, "end": -1}
    mine = [entry for entry in journal.entries() if entry.event in steps and entry.queue == queue]
    return max(accumulate(steps[entry.event] for entry in mine))


def test_a_flood_in_one_queue_does_not_starve_another(fleet, journal):
    send_many("sync", 3000, ["sleep", 0.02], priority=100)
    fleet.start()
    journal.wait_for("end", 20)

    reaches("done", *send_many("async", 20, priority=-100))

    assert Job.objects.filter(queue="sync", status="ready").count() > 1500


def test_quick_jobs_are_followed_by_slow_ones_with_two_workers_up(fleet, journal):
    for _ in range(2):
        fleet.start("--concurrency", 2)
    journal.wait_for("polled", 2)

    send_many("sync", 500)
    slow = send_many("sync", 10, "wait")

    journal.wait_for("waiting", 4)
    wait_until(lambda: states(*slow) == {("leased", 1): 4, ("ready", 0): 6})


def test_concurrency_bounds_sync_and_async_jobs_together(fleet, journal):
    ids = send_many("sync", 12, ["sleep", 0.06]) + send_many("async", 12, ["asleep", 0.06])

    fleet.burst("--concurrency", 3)

    events = [entry.event for entry in journal.entries() if entry.event in ("start", "end")]
    assert max(accumulate(1 if event == "start" else -1 for event in events)) == 3
    assert states(*ids) == {("done", 1): 24}


@pytest.mark.slow
def test_limits_hold_across_workers(fleet, journal):
    get_queue("sync").configure(max_in_flight=2)
    get_queue("eager").configure(rate="7/1h")
    for _ in range(2):
        fleet.start("--processes", 2)
    journal.wait_for("polled", 4)

    rated = send_many("eager", 20)
    limited = send_many("sync", 30, ["sleep", 0.03])
    keyed = send_many("async", 20, ["asleep", 0.01], concurrency_key="k")
    reaches("done", *limited, *keyed, *rated[:7])

    assert most_at_once(journal, "sync") == 2
    assert most_at_once(journal, "async") == 1
    assert [entry.id for entry in journal.find("start", queue="async")] == keyed
    assert states(*rated) == {("done", 1): 7, ("ready", 0): 13}


def test_claims_and_settles_are_batched(fleet):
    ids = send_many("quiet", 10_000)

    fleet.burst()

    assert Job.objects.filter(status="done", attempts=1).count() == len(ids)
    # There is one entry for each statement.
    assert AuditEntry.objects.filter(action="receive").count() < 200
    assert AuditEntry.objects.filter(action="ack").count() < 500


@pytest.mark.parametrize(("limit", "most"), [({"rate": "1000000/1s"}, 50), ({"max_in_flight": 100}, 150)])
def test_quick_jobs_of_a_limited_queue_are_claimed_in_batches(fleet, limit, most):
    get_queue("quiet").configure(**limit)
    ids = send_many("quiet", 2000)

    fleet.burst(patch=ALL_QUICK)

    assert states(*ids) == {("done", 1): 2000}
    assert AuditEntry.objects.filter(action="receive").count() < most


def test_an_outcome_that_the_next_claim_needs_does_not_wait_for_others(fleet, journal):
    get_queue("eager").configure(max_in_flight=1)
    send("sync", "wait")
    fleet.start(patch=ALL_QUICK | {"django_plaxqueue.worker.child.STORE_DELAY": 3600})
    journal.wait_for("waiting")

    reaches("done", *send_many("async", 3, concurrency_key="k"))
    reaches("done", *send_many("eager", 3))
    reaches("done", *send_many("quiet", 3, max_attempts=1))


def test_short_queues_with_one_handler_take_one_claim_each(fleet):
    ids = [id for number in range(100) for id in send_many(f"queue-{number}", 6)]

    fleet.burst(settings={"MORE_QUEUES": 100})

    assert states(*ids) == {("done", 1): 600}
    assert AuditEntry.objects.filter(action="receive").count() < 170


def test_an_idle_worker_with_100_queues_is_silent_and_polls_with_one_statement(fleet, journal):
    for number in range(100):
        send(f"queue-{number}", delay="1h")
    get_queue("sync").hold()
    send("sync"), send("no-handler")
    worker = fleet.serve(settings={"MORE_QUEUES": 100}, patch=NOTE_STATEMENTS)
    child = journal.wait_for("polled").pid
    settled = wait_until(lambda: journal.find("statement", pid=child)[3:])[0].at

    last = wait_until(
        lambda: [each for each in journal.find("statement", pid=child) if each.at > settled + 2.5]
    )

    idle = [each for each in journal.find("statement") if settled < each.at <= last[0].at]
    assert all(each.poll for each in idle if each.pid == child)
    assert len(idle) <= 3 * (last[0].at - settled)
    assert len(worker.log.splitlines()) == 1


def test_the_next_job_of_a_key_starts_as_the_last_one_settles_with_no_notification(fleet):
    ids = send_many("sync", 30, concurrency_key="k")

    # With no poll after the first, only the worker's own settles can move the key on.
    fleet.start(
        settings={"PLAXQUEUE": {"NOTIFY": False}}, patch={"django_plaxqueue.worker.fetcher.POLL": 3600}
    )

    reaches("done", *ids)


def test_jobs_on_their_last_attempt_hold_up_no_other_queue(fleet):
    send_many("quiet", 30_000)
    send_many("sync", 3000, max_attempts=1)

    fleet.start()
    wait_until(lambda: not Job.objects.filter(queue="quiet", completed_at=None).exists())

    claims = AuditEntry.objects.filter(action="receive").order_by("id").values_list("queue", flat=True)
    while_both = list(claims)[: max(n for n, queue in enumerate(claims) if queue == "quiet")]
    assert while_both.count("sync") > 0
    assert while_both.count("quiet") < 150


def test_a_flood_of_notes_on_one_key_holds_up_no_other_queue(fleet, journal):
    send("sync", "wait", concurrency_key="k")
    notes = "plaxqueue_key_check (primitive_id, queue, concurrency_key, priority, due_at)"
    sql(f"""INSERT INTO {notes} SELECT primitive_id, queue, 'k', 0, now()
        FROM plaxqueue_job, generate_series(1, 200000)""")
    id = send("eager", ["sql_value", "SELECT count(*) FROM plaxqueue_key_check"])

    fleet.start()

    assert reaches("done", id).result > 100_000
