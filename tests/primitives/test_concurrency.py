"""The lifecycle beside other connections, and when its caller dies."""

import itertools
import threading
from contextlib import suppress

import pytest
from django.db import connection, transaction

from django_plaxqueue import Message, create_primitive, models
from django_plaxqueue.errors import Busy, NotFound, ReceiptMismatch
from django_plaxqueue.store.jobs import admission
from tests.primitives.helpers import drained, fill, rows, start_script, waiting_for_locks
from tests.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("options", [{}, {"concurrency_key": "k"}])
def test_a_restore_keeps_a_send_whose_transaction_is_open(left_open, jobs, options):
    queue = jobs.queue("mail")
    queue.send("old", **options)
    with left_open(lambda: queue.send("open", **options)):
        assert jobs.snapshot("s").job_count == 1
        queue.send("dropped")
        jobs.restore("s")
    assert drained(queue) == ["old", "open"]


@pytest.mark.parametrize("kind", ["idempotency_key", "dedupe_key"])
def test_a_restore_keeps_the_sends_that_it_waited_for(in_thread, left_open, jobs, kind):
    queue = jobs.queue("mail")
    old = queue.send("old", **{kind: "both"})
    jobs.snapshot("s")
    queue.discard(old.id)
    batch = [Message("same key", **{kind: "both"}), Message("own key", **{kind: "own"}), Message("plain")]
    with left_open(lambda: queue.send_batch(batch)) as sent:
        queue.send("dropped", **{kind: "dropped"})
        restoring = in_thread(jobs.restore, "s", wait="1m")
        wait_until(waiting_for_locks)
        queue.send("meanwhile")
    assert restoring.result() == 1
    assert [queue.send(0, **{kind: key}) for key in ("both", "own")] == [(old.id, True), (sent[1].id, True)]
    assert drained(queue) == ["old", "same key", "own key", "plain", "meanwhile"]


def test_a_kept_job_waits_behind_the_restored_holder_of_its_concurrency_key(in_thread, left_open, jobs):
    queue = jobs.queue("mail")
    queue.send("old", concurrency_key="k")
    [old] = queue.receive()
    jobs.snapshot("s")
    old.ack()

    def send_and_admit():
        queue.send("kept", concurrency_key="k")
        admission.admit(queue.locator.address("mail"))

    with left_open(send_and_admit):
        restoring = in_thread(jobs.restore, "s", wait="1m")
        wait_until(waiting_for_locks)
    restoring.result()
    assert [job.body for job in queue.take(5)] == ["old"]
    assert drained(queue) == ["kept"]


def test_a_restore_replaces_what_the_restore_before_it_put_back(in_thread, left_open, jobs):
    queue = jobs.queue("mail")
    for name in ("first", "second"):
        sent = queue.send(name)
        jobs.snapshot(name)
        queue.discard(sent.id)
    with left_open(lambda: jobs.restore("first")):
        restoring = in_thread(jobs.restore, "second", wait="1m")
        wait_until(waiting_for_locks)
    restoring.result()
    assert drained(queue) == ["second"]


@pytest.mark.parametrize("action", [lambda p: p.restore("s", wait="50ms"), lambda p: p.delete(wait=0)])
def test_giving_up_on_the_lock_changes_nothing_and_leaves_the_transaction_usable(left_open, jobs, action):
    jobs.snapshot("s")
    jobs.queue("mail").send_batch([Message(1), Message(2)])
    with left_open(jobs.queue("mail").take), transaction.atomic(), connection.cursor() as cursor:
        with pytest.raises(Busy, match="is busy, and nothing was changed"):
            action(jobs)
        cursor.execute("SHOW lock_timeout")
        assert cursor.fetchone() == ("0",)
    assert [row["status"] for row in rows(jobs)] == ["done", "ready"]


def test_a_restore_also_gives_up_on_a_locked_row(left_open, jobs):
    jobs.snapshot("s")
    jobs.queue("mail").send(1)
    with (
        left_open(models.Job.objects.select_for_update().get),
        pytest.raises(Busy, match="is busy"),
    ):
        jobs.restore("s", wait="50ms")
    assert len(rows(jobs)) == 1


def test_a_restore_waits_for_a_transaction_that_holds_jobs(in_thread, left_open, jobs):
    jobs.queue("mail").send(1)
    jobs.snapshot("s")
    with left_open(jobs.queue("mail").take):
        restoring = in_thread(jobs.restore, "s", wait="1m")
        wait_until(waiting_for_locks)
    assert restoring.result() == 1
    assert drained(jobs.queue("mail")) == [1]


def test_during_a_restore_other_primitives_and_plain_sends_do_not_wait(left_open, jobs):
    other = create_primitive("other")
    jobs.queue("mail").send("old")
    jobs.snapshot("s")
    with left_open(lambda: jobs.restore("s")):
        other.snapshot("s")
        fill(other).ack()
        other.restore("s")
        other.delete()
        jobs.queue("mail").send("new")
        assert jobs.queue("mail").receive() == []
    assert drained(jobs.queue("mail")) == ["old", "new"]


def test_an_ack_that_waited_for_a_restore_settles_nothing(in_thread, left_open, jobs):
    jobs.queue("mail").send(1)
    [job] = jobs.queue("mail").receive()
    jobs.snapshot("s")
    with left_open(lambda: jobs.restore("s")):
        acking = in_thread(job.ack)
        wait_until(waiting_for_locks)
    assert isinstance(acking.exception(), ReceiptMismatch)
    assert [row["status"] for row in rows(jobs)] == ["ready"]


@pytest.mark.parametrize(
    "action",
    [lambda p: p.snapshot(), lambda p: p.fork("copy"), lambda p: p.topics.subscribe("news", "mail")],
)
def test_what_waited_for_a_delete_leaves_nothing_behind(in_thread, left_open, jobs, action):
    with left_open(jobs.delete):
        late = in_thread(action, jobs)
        wait_until(waiting_for_locks)
    assert isinstance(late.exception(), NotFound)
    assert not any(m.objects.exists() for m in (models.Primitive, models.Snapshot, models.Subscription))


def test_a_snapshot_that_is_deleted_while_a_restore_waits_empties_nothing(in_thread, left_open, jobs):
    jobs.queue("mail").send(1)
    jobs.snapshot("s")
    with left_open(lambda: jobs.delete_snapshot("s")):
        restoring = in_thread(jobs.restore, "s", wait="1m")
        wait_until(waiting_for_locks)
    assert isinstance(restoring.exception(), NotFound)
    assert len(rows(jobs)) == 1


def test_copies_are_of_one_instant(in_thread, jobs):
    """A transaction moves jobs between two queues, so that every instant has 20 ready ones."""
    left, right, stop = jobs.queue("left"), jobs.queue("right"), threading.Event()
    left.send_batch(Message(n) for n in range(20))

    def move():
        for source, target in itertools.cycle([(left, right), (right, left)]):
            with transaction.atomic():
                target.send_batch(Message(job.body) for job in source.take(7))
            if stop.is_set():
                return

    moving = in_thread(move)
    try:
        for n in range(10):
            jobs.snapshot(f"s{n}")
            assert jobs.fork(f"copy{n}").count().visible == 20
    finally:
        stop.set()
    moving.result()
    assert len({snapshot.job_count for snapshot in jobs.snapshots()}) > 1
    for snapshot in jobs.snapshots():
        jobs.restore(snapshot.name)
        assert jobs.count().visible == 20


def test_restoring_while_producers_and_workers_are_busy(in_thread, jobs, observer):
    queue, stop, rounds = jobs.queue("mail"), threading.Event(), [0] * 5
    quiet = jobs.queue("quiet")
    quiet.send_batch(Message(n) for n in range(3))
    queue.send_batch(Message(n, dedupe_key=n) for n in range(100))
    queue.send_batch(Message(n, concurrency_key=n % 5) for n in range(20))
    jobs.snapshot("s")
    kept = {row["id"] for row in rows(jobs)}
    deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    deadlocks_before = observer.execute(deadlocks).fetchone()

    def settle_one_by_one():
        for job in queue.receive(3):
            with suppress(ReceiptMismatch):
                job.heartbeat()
                job.retry(delay=0) if job.id % 2 else job.archive()

    def keep(n, work):
        while not stop.is_set():
            work()
            rounds[n] += 1

    work = [
        lambda: queue.send_batch([Message("plain"), Message("keyed", concurrency_key=1)]),
        lambda: queue.send_batch(Message(n, dedupe_key=n) for n in range(120, 0, -7)),
        lambda: queue.ack_batch([job.receipt for job in reversed(queue.receive(10))]),
        lambda: queue.process(len, max=5),
        settle_one_by_one,
    ]
    busy = [in_thread(keep, n, each) for n, each in enumerate(work)]
    try:
        for _ in range(8):
            seen = list(rounds)
            wait_until(lambda seen=seen: all(map(int.__lt__, seen, rounds)) or any(f.done() for f in busy))
            mine = [job.receipt for job in quiet.receive(3)]
            jobs.restore("s", wait="1m")
            assert len(quiet.ack_batch(mine)) == 3
    finally:
        stop.set()
    for future in busy:
        future.result()
    jobs.restore("s")
    assert {row["id"] for row in rows(jobs)} == kept
    assert len(drained(queue)) == 120
    # A statement that deadlocks may be tried again, so ask the server too.
    assert observer.execute(deadlocks).fetchone() == deadlocks_before


@pytest.mark.parametrize("call", ["snapshot('late')", "restore('s')", "fork('copy')", "delete()"])
def test_a_caller_that_is_killed_halfway_changes_nothing(site_env, observer, jobs, call):
    def everything():
        tables = (models.Job, models.KeyCheck, models.Primitive, models.Snapshot, models.SnapshotJob)
        return [sorted(map(str, model.objects.values())) for model in (*tables, models.AuditEntry)]

    leased = fill(jobs)
    jobs.snapshot("s")
    leased.ack()
    before = everything()
    # The audit entry that counts the jobs is written last. This holds the caller there, with its work done.
    observer.execute("""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER stall BEFORE INSERT ON plaxqueue_audit_entry FOR EACH ROW
        WHEN (NEW.detail->'count' IS NOT NULL) EXECUTE FUNCTION stall();
        SELECT pg_advisory_lock(1)""")
    try:
        with start_script(f"get_primitive(id='{jobs.id}').{call}", site_env) as process:
            try:
                wait_until(waiting_for_locks)
            finally:
                process.kill()
    finally:
        observer.execute("SELECT pg_advisory_unlock(1)")
        # This waits for the caller's transaction to end.
        observer.execute("DROP FUNCTION stall CASCADE")
    assert everything() == before
    assert jobs.restore("s") == 8
