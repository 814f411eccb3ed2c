import re

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_plaxqueue import Message, create_primitive, get_primitive
from django_plaxqueue.errors import AlreadyExists, NotFound, ReceiptMismatch
from django_plaxqueue.models import Job, KeyCheck, Sample, SnapshotJob
from tests.primitives.helpers import drained, fill, rows

pytestmark = pytest.mark.django_db


def unleased(row):
    return row | {"status": "ready", "token": None, "lease_until": None} if row["token"] else row


@pytest.mark.parametrize("default", [True, False])
def test_a_restore_puts_back_every_column_of_exactly_those_jobs(jobs, default):
    primitive, other = (get_primitive(), jobs) if default else (jobs, get_primitive())
    leased = fill(primitive)
    fill(other)
    before = rows(primitive)
    assert primitive.snapshot("before").job_count == len(before) == 8
    assert rows(primitive) == before

    leased.ack()
    primitive.queue("mail").purge("dead")
    primitive.queue("mail").send("takes the key", dedupe_key="b")
    primitive.queue("new").send(1)
    other.queue("new").send(1)
    others = rows(other)
    for _ in range(2):
        assert primitive.restore("before") == 8
        assert rows(primitive) == [unleased(row) for row in before]
    assert rows(other) == others
    assert primitive.queue("mail").send(1, idempotency_key="a") == (before[0]["id"], True)
    assert list(drained(primitive.queue("mail"))[1].items()) == [("z", 1e22), ("a", "\u0000")]


def test_a_restore_voids_receipts_from_before_and_after_the_snapshot(jobs):
    queue = jobs.queue("mail")
    queue.send_batch([Message(1), Message(2)])
    [early] = queue.receive()
    jobs.snapshot("s")
    [late] = queue.receive()
    jobs.restore("s")
    again = queue.receive(10)
    assert [(job.id, job.attempts) for job in again] == [(early.id, 2), (late.id, 1)]
    for job in (early, late):
        for settle in (queue.ack, queue.heartbeat, queue.delete):
            with pytest.raises(ReceiptMismatch):
                settle(job.receipt)
    assert queue.count().in_flight == 2


def test_a_job_copied_on_its_last_attempt_gets_that_attempt_again(jobs):
    jobs.queue("mail").send(1, max_attempts=1)
    jobs.queue("mail").receive()
    jobs.snapshot("s")
    copy = jobs.fork("copy")
    jobs.restore("s")
    assert [each.queue("mail").receive()[0].attempts for each in (jobs, copy)] == [1, 1]


def test_archive_restore_and_archive_again(jobs):
    queue = jobs.queue("mail")
    sent = queue.send("hello")
    jobs.snapshot("s")
    queue.receive()[0].archive()
    jobs.restore("s")
    queue.receive()[0].archive()
    assert [(entry.job_id, entry.body) for entry in queue.archived().data] == [(sent.id, "hello")] * 2


@pytest.mark.parametrize("started", [True, False])
def test_copied_jobs_behind_a_concurrency_key_run_one_at_a_time_in_order(jobs, started):
    for name in ("a", "b"):
        jobs.queue(name).send_batch(Message(n, concurrency_key="k", priority=n) for n in range(3))
        if started:
            jobs.queue(name).receive(10)
    jobs.snapshot("s")
    copy = jobs.fork("copy")
    jobs.restore("s")
    notes = KeyCheck.objects.count()
    jobs.restore("s")
    assert KeyCheck.objects.count() == notes
    for queue in (each.queue(name) for each in (jobs, copy) for name in ("a", "b")):
        for n in range(3):
            [job] = queue.receive(10)
            assert job.body == n
            job.ack()


def test_a_restore_leaves_the_pause_holds_and_subscriptions_as_they_are(jobs):
    jobs.snapshot("s")
    jobs.queue("mail").send(1)
    jobs.queue("mail").hold()
    jobs.topics.subscribe("news", "mail")
    jobs.pause()
    assert jobs.restore("s") == 0
    assert rows(jobs) == []
    assert jobs.info().paused
    assert jobs.queue("mail").settings().held
    assert len(jobs.topics.subscriptions()) == 1


def test_the_preview_counts_what_is_dropped_and_what_runs_again(jobs):
    queue = jobs.queue("mail")
    queue.send("finished before")
    queue.take()
    queue.send_batch(Message(n) for n in range(5))
    jobs.snapshot("s")
    acked, dead, deleted, _running = queue.receive(4)
    acked.ack()
    dead.dead_letter("no")
    deleted.delete()
    queue.send_batch([Message("new"), Message("new", delay="1h")])
    get_primitive().queue("mail").send("elsewhere")
    preview = jobs.preview_restore("s")
    assert (preview.restored, preview.dropped, preview.rerun) == (6, 2, 3)


def test_snapshots_are_named_listed_and_deleted_for_each_primitive(jobs):
    other = create_primitive("other")
    for primitive in (jobs, other):
        primitive.queue("mail").send(1)
    first, second, third = jobs.snapshot(), jobs.snapshot("s"), jobs.snapshot()
    assert re.fullmatch(r"\d{8}-\d{6}-\d{6}", first.name)
    with pytest.raises(AlreadyExists):
        jobs.snapshot("s")
    assert jobs.snapshots() == [first, second, third]
    other.snapshot("s")
    jobs.delete_snapshot("s")
    assert jobs.snapshots() == [first, third]
    assert SnapshotJob.objects.count() == 3
    for call in (jobs.restore, jobs.preview_restore, jobs.delete_snapshot):
        with pytest.raises(NotFound, match="no snapshot 's'"):
            call("s")
    assert len(rows(jobs)) == other.restore("s") == 1


def test_a_fork_copies_every_job_under_new_ids_and_nothing_else(jobs):
    leased = fill(jobs)
    jobs.topics.subscribe("news", "mail")
    jobs.queue("mail").hold()
    jobs.queue("mail").configure(max_in_flight=1)
    jobs.snapshot()
    jobs.pause()
    before = rows(jobs)
    copy = jobs.fork("copy", group="staging")

    assert (copy.group, copy.name, copy.info().paused) == ("staging", "copy", False)
    assert rows(jobs) == before
    anonymous = {"id": None, "primitive_id": None, "result_secret": None, "copied_from": None}
    assert [row["copied_from"] for row in rows(copy)] == [row["id"] for row in before]
    assert [row | anonymous for row in rows(copy)] == [unleased(row) | anonymous for row in before]
    assert (copy.topics.subscriptions(), copy.snapshots()) == ([], [])
    assert not Sample.objects.filter(primitive_id=copy.id).exists()
    assert len(copy.queue("mail").receive(10)) == 2
    with pytest.raises(ReceiptMismatch):
        copy.queue("mail").ack(leased.receipt)
    leased.ack()


def test_a_fork_keeps_the_order_however_the_rows_lie(jobs):
    queue = jobs.queue("mail")
    queue.send_batch(Message(n) for n in range(30))
    for job in reversed(queue.receive(10)):
        Job.objects.filter(id=job.id).update(worker="moves the row to the end")
    assert drained(jobs.fork("copy").queue("mail")) == list(range(30))


def test_a_fork_under_a_name_that_is_taken_copies_nothing(jobs):
    jobs.queue("mail").send(1)
    assert jobs.fork("copy").group == "agent-42"
    with pytest.raises(AlreadyExists):
        jobs.fork("copy")
    assert Job.objects.count() == 2


def test_each_is_part_of_the_callers_transaction_and_leaves_its_lock_timeout(jobs):
    jobs.snapshot("empty")
    fill(jobs)
    before = rows(jobs)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = '77s'")
        jobs.snapshot("s")
        jobs.fork("copy")
        jobs.restore("empty")
        jobs.delete()
        cursor.execute("SHOW lock_timeout")
        assert cursor.fetchone() == ("77s",)
        transaction.set_rollback(True)
    assert list(Job.objects.order_by("id").values()) == before
    assert [snapshot.name for snapshot in jobs.snapshots()] == ["empty"]


def test_a_small_primitive_costs_little_beside_a_large_one(jobs):
    get_primitive().queue("mail").send_batch(Message(n) for n in range(20_000))
    fill(jobs)

    def rows_read():
        cursor.execute(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables "
            "WHERE relname = 'plaxqueue_job'"
        )
        return cursor.fetchone()[0]

    with connection.cursor() as cursor:
        cursor.execute("ANALYZE plaxqueue_job")
        before = rows_read()
        jobs.snapshot("s")
        jobs.preview_restore("s")
        jobs.restore("s")
        jobs.queues()
        jobs.count()
        jobs.fork("copy").delete()
        assert 0 < rows_read() - before < 500


def test_the_number_of_statements_and_of_rows_sent_does_not_grow(jobs):
    def cost(name):
        returned = []

        def count_rows(execute, sql, params, many, context):
            result = execute(sql, params, many, context)
            returned.append(context["cursor"].rownumber is not None and context["cursor"].rowcount)
            return result

        with connection.execute_wrapper(count_rows), CaptureQueriesContext(connection) as queries:
            jobs.snapshot(name)
            jobs.restore(name)
            jobs.fork(name).delete()
        return len(queries), sum(returned)

    fill(jobs)
    small = cost("small")
    jobs.queue("mail").send_batch(Message(n, concurrency_key=n) for n in range(2000))
    assert cost("large") == small
