"""Faults that job queues have had in production, each with its right outcome."""

import subprocess
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group
from django.db import IntegrityError, OperationalError, connection, transaction
from django.http import HttpResponse
from django.urls import path, reverse

from devtools.postgres import NOT_DURABLE, Cluster
from django_plaxqueue import Message, create_primitive, get_primitive, get_queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import ArchivedJob, AuditEntry, Job
from tests.client.helpers import (
    PATIENCE,
    before_statement,
    bodies,
    fill,
    ids,
    leased,
    now,
    pass_time,
    sql,
    wait_for_blocked_statement,
)
from tests.settings import database
from tests.waiting import wait_until

KINDS = ["idempotency_key", "dedupe_key"]


def write_and_send(name, fail=False):
    Group.objects.create(name=name)
    get_queue("emails").send(name)
    if fail:
        raise KeyError(name)


def view(request):
    with pytest.raises(KeyError), transaction.atomic():
        write_and_send("in a savepoint that failed", fail=True)
    with transaction.atomic():
        write_and_send("in a savepoint")
    write_and_send("in the view", fail="fail" in request.GET)
    return HttpResponse()


urlpatterns = [path("", view)]


@pytest.mark.urls(__name__)
def test_view_writes_sends_and_raises_under_atomic_requests(live, client, monkeypatch):
    def survivors():
        return list(Group.objects.order_by("id").values_list("name", flat=True)), bodies(live.take(10))

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(KeyError, match="in the view"):
        client.get("/?fail")
    assert survivors() == ([], [])
    client.get("/")
    assert survivors() == (["in a savepoint", "in the view"],) * 2


def test_first_send_rolls_back_and_the_same_client_sends_again(live):
    named = get_primitive("jobs").queue("emails")
    for keep in (False, True):
        with transaction.atomic():
            create_primitive("jobs")
            live.send(keep)
            named.send(keep)
            transaction.set_rollback(not keep)
    assert bodies(live.receive(10)) == bodies(named.receive(10)) == [True]


def test_first_sends_to_two_new_queues_in_opposite_order(session):
    one, two, a, b = session().begin(), session().begin(), get_queue("a"), get_queue("b")
    for who, queue in [(one, a), (two, b), (one, b), (two, a)]:
        who.run(queue.send, 1, concurrency_key="k")
    one.commit()
    two.commit()
    assert a.count().visible == b.count().visible == 2


@pytest.mark.parametrize("end", ["commit", "rollback"])
@pytest.mark.parametrize("kind", KINDS)
def test_two_transactions_send_one_key(live, session, kind, end):
    one = session().begin()
    one.run(live.send, "one", **{kind: "k"})
    second = session().start(transaction.atomic(live.send), "two", **{kind: "k"})
    wait_for_blocked_statement()
    getattr(one, end)()
    sent = second.result(PATIENCE)
    assert sent.duplicate == (end == "commit")
    assert [(job.id, job.body) for job in live.receive(10)] == [(sent.id, "one" if sent.duplicate else "two")]


def test_two_batches_share_keys_in_opposite_order(live, session):
    # Both are under way and waiting for the middle key before either can finish.
    blocker = session().begin()
    blocker.run(live.send, "blocker", idempotency_key="m")
    batches = [
        session().start(live.send_batch, [Message(key, idempotency_key=key) for key in keys])
        for keys in ("amz", "zma")
    ]
    wait_until(lambda: len(sql("SELECT pid FROM pg_locks WHERE NOT granted")) == 2)
    blocker.rollback()
    forward, backward = (batch.result(PATIENCE) for batch in batches)
    assert ids(forward) == ids(backward)[::-1]
    assert sorted(bodies(live.receive(10))) == ["a", "m", "z"]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(("kind", "end"), [("dedupe_key", "ack"), ("idempotency_key", "delete")])
def test_twin_of_a_duplicate_send_finishes_at_that_very_moment(live, session, kind, end, size):
    """It finishes before each statement of the send in turn."""
    other, outcomes = session(), set()
    for moment in range(1, 20):
        twin = leased(live, "twin", **{kind: moment})
        with before_statement(moment, lambda twin=twin: other.run(getattr(twin, end))) as finished:
            sent = live.send_batch([Message("new", **{kind: moment})] * size)
        assert ids(sent) == [twin.id if sent[0].duplicate else live.take()[0].id] * size
        outcomes.add(sent[0].duplicate)
        if not finished:
            break
    assert outcomes == {False, True}


def test_transaction_that_sent_early_commits_late(live, session):
    slow = session().begin()
    slow.run(live.send, "early")
    fill(live, 3)
    jobs = live.consume()
    assert [next(jobs).body, next(jobs).body] == [0, 1]
    slow.commit()
    assert [next(jobs).body, next(jobs).body] == ["early", 2]


@pytest.mark.parametrize(
    "counters",
    ["attempts = 10", "attempts = 2147483647", "attempts = 2147483647, max_attempts = NULL", "lost = 32767"],
)
@pytest.mark.parametrize("how", ["retry", "expire"])
def test_row_with_exhausted_or_enormous_counters_sits_ahead_of_good_ones(queue, counters, how):
    odd = queue.send("odd", priority=1).id
    sql(f"UPDATE plaxqueue_job SET {counters}")
    fill(queue, 100)
    [job] = queue.receive()
    job.retry() if how == "retry" else pass_time(30)
    assert [job.body for job in queue.take(200) if job.id != odd] == list(range(100))


def backoff(queue, job):
    job.retry()
    record = queue.get(job.id)
    return (record.run_at - record.updated_at).total_seconds()


@pytest.mark.slow
def test_snooze_2000_times_then_fail(live):
    job = leased(live)
    for _ in range(2000):
        job.snooze(0)
        [job] = live.receive()
    assert backoff(live, job) == 2


def test_attempt_10000_fails(queue):
    queue.send(1, max_attempts=None)
    sql("UPDATE plaxqueue_job SET attempts = 9999")
    [job] = queue.receive()
    assert (job.attempts, backoff(queue, job)) == (10_000, 3600)


def test_every_sequence_starts_above_2_to_the_31(queue, admin_client):
    # Unlike setval(), this rolls back with the test.
    for (name,) in sql("SELECT sequencename FROM pg_sequences WHERE sequencename LIKE 'plaxqueue%'"):
        sql(f"ALTER SEQUENCE {name} RESTART WITH {2**53 + 1}")
    queue.configure(max_in_flight=5)
    sent = ids(queue.send_batch(Message(n, dedupe_key=n, concurrency_key=n) for n in range(3)))
    acked, archived, failed = queue.receive(3)
    assert min(sent) > 2**53
    assert ids([acked, archived, failed]) == sent
    acked.heartbeat()
    assert queue.ack_batch([acked.receipt]) == []
    archived.archive()
    failed.dead_letter("no")
    get_primitive().snapshot("big")
    get_primitive().restore("big")
    queue.requeue(failed.id)
    replayed = queue.replay_archived(queue.archived().data[0].id)
    assert ids(queue.jobs(after=queue.jobs(limit=1).next).data) == [failed.id, replayed.id]
    assert queue.purge("done") == 1
    assert AuditEntry.objects.latest("id").job_ids == [acked.id]
    for page, args in [("job_changelist", []), ("job_change", [failed.id]), ("auditentry_changelist", [])]:
        response = admin_client.get(reverse(f"admin:django_plaxqueue_{page}", args=args))
        assert str(failed.id) in response.content.decode()


def test_sequence_that_is_behind_the_table_is_named(queue):
    sql(f"ALTER SEQUENCE plaxqueue_job_id_seq RESTART WITH {queue.send(1).id}")
    with pytest.raises(IntegrityError, match="sequence"):
        queue.send_batch(Message(n, dedupe_key=n) for n in range(2))
    assert queue.count().visible == 1


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("text", ["a\0b", "a\ud800b", "x" * 10_000_000], ids=["NUL", "surrogate", "10 MB"])
def test_unstorable_text_in_an_exception(queue, text, caplog):
    # pytest-xdist cannot pass a captured log that holds a surrogate between its processes.
    caplog.set_level("CRITICAL", "django_plaxqueue")

    def fail(jobs):
        raise ValueError(text)

    leased(queue).retry(error=text)
    leased(queue).dead_letter(ValueError(text))
    leased(queue).dead_letter(Unprintable(text))
    queue.send(1, max_attempts=1)
    with pytest.raises(ValueError, match=text[0]):
        queue.process(fail)
    jobs = queue.jobs().data
    assert [job.status for job in jobs] == ["ready", "dead", "dead", "dead"]
    assert all(0 < len(job.last_error) <= 8000 and job.errors[0]["error"] == job.last_error for job in jobs)


@pytest.mark.parametrize(
    "result",
    [object(), float("nan"), "\ud800", "x" * 70_000],
    ids=["object", "NaN", "surrogate", "too large"],
)
def test_result_that_is_not_json(queue, result):
    job = leased(queue)
    job.ack(result)
    record = queue.get(job.id)
    assert record.status == "done"
    assert record.result["not_stored"].startswith("The result ")


@pytest.mark.parametrize("zone", ["Europe/London", "Asia/Kolkata"])
def test_use_tz_false_gives_the_same_instants(live, settings, zone):
    def local(moment):
        return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)

    settings.USE_TZ, settings.TIME_ZONE = False, zone
    summer = datetime(2020, 7, 1, 12, tzinfo=UTC)
    # In London the second of these reads earlier on the clock than the first.
    autumn = [datetime(2020, 10, 25, 0, 45, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(3)]
    for moment in (local(summer), summer, *autumn):
        live.send(1, run_at=moment)
    live.send(1, delay="180d")
    stored = sql("SELECT date_part('epoch', run_at), run_at - created_at FROM plaxqueue_job ORDER BY id")
    assert [row[0] for row in stored[:5]] == [moment.timestamp() for moment in (summer, summer, *autumn)]
    assert stored[5][1] == timedelta(days=180)

    page = live.jobs("ready", limit=1)
    listed = list(page.data)
    while page.next and len(listed) < 10:
        page = live.jobs("ready", limit=1, after=page.next)
        listed += page.data
    assert listed == live.jobs().data

    [job] = live.receive()
    assert (job.data.run_at, job.data) == (local(summer), live.get(job.id))
    job.ack()
    assert (live.count(), live.purge("done", older_than="10m")) == ((4, 0), 0)
    pass_time(601)
    assert live.purge("done", older_than="10m") == 1
    live.hold("1h")
    assert abs(live.settings().held_until - local(datetime.now(UTC) + timedelta(hours=1))) < timedelta(
        minutes=5
    )


def test_eight_processes_purge_reclaim_and_archive_at_once(live, script):
    fill(live, 3000)
    live.take(3000)
    expired = fill(live, 600)
    while live.receive(10):
        pass
    pass_time(30)
    results = script("tidy")
    assert sorted(job_id for archived, _ in results for job_id in archived) == expired
    assert sum(purged for _, purged in results) == 3000
    assert sorted(ArchivedJob.objects.values_list("job_id", "attempts")) == [
        (job_id, 2) for job_id in expired
    ]
    assert not Job.objects.exists()


@pytest.mark.slow
def test_eight_processes_drain_100000_jobs_and_each_is_delivered_once(live, script):
    fill(live, 100_000)
    delivered = script("drain", PLAXQUEUE={"MAX_RECEIVE": 250})
    assert sorted(body for each in delivered for body in each) == list(range(100_000))
    assert all(delivered)
    assert Job.objects.filter(status="done", attempts=1).count() == 100_000


@pytest.mark.slow
def test_100000_keyed_messages_with_server_side_binding(live, reconnect):
    reconnect(server_side_binding=True)
    messages = [Message(n, idempotency_key=n % 99_000) for n in range(100_000)]
    with pytest.raises(InvalidArgument, match="Entry 100000"):
        live.send_batch([*messages, Message(float("nan"))])
    assert not Job.objects.exists()
    sent = live.send_batch(messages)
    stored = sql("SELECT id, body::text::int FROM plaxqueue_job ORDER BY run_at, id")
    assert stored == [(each.id, n) for n, each in enumerate(sent) if not each.duplicate]
    assert sent[99_000:] == [(each.id, True) for each in sent[:1000]]


@pytest.mark.parametrize("level", ["repeatable\\ read", "serializable"])
@pytest.mark.parametrize("limited", [False, True], ids=["plain", "keys and a limit"])
def test_default_isolation_is_stricter_than_read_committed(live, reconnect, session, level, limited):
    def work():
        while Job.objects.exclude(status="done").exists():
            for job in live.receive(3):
                job.heartbeat()
                job.ack()
            live.take(2)

    reconnect(options=f"-c default_transaction_isolation={level}")
    assert sql("SHOW transaction_isolation") == [(level.replace("\\", ""),)]
    if limited:
        live.configure(max_in_flight=6)
    live.send_batch(Message(n, concurrency_key=n % 10 if limited else None) for n in range(200))
    for worker in [session().start(work) for _ in range(4)]:
        worker.result(PATIENCE)
    assert Job.objects.filter(status="done", attempts=1).count() == 200


def test_duplicate_that_a_repeatable_read_cannot_see_is_a_serialization_error(live, session):
    with pytest.raises(OperationalError, match="serialize"), transaction.atomic():  # noqa: PT012
        sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        now()
        session().run(live.send, 1, dedupe_key="k")
        live.send(2, dedupe_key="k")


@pytest.mark.slow
def test_pg_dump_and_restore_into_a_new_server(live, site_env, monkeypatch):
    running = leased(live, {"z": "\0", "a": 1e22}, concurrency_key="k")
    live.send("behind", concurrency_key="k", idempotency_key="once")
    before = live.jobs().data
    with Cluster(NOT_DURABLE) as new, monkeypatch.context() as patch:
        dump = [new.bin / "pg_dump", "--no-owner", site_env["DATABASE_URL"]]
        load = [new.bin / "psql", "--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", new.url]
        subprocess.run(load, input=subprocess.check_output(dump), check=True, stdout=subprocess.DEVNULL)
        connection.close()
        for name, value in database(new.url).items():
            patch.setitem(connection.settings_dict, name, value)
        try:
            assert sql("SHOW data_directory") == [(str(new.data),)]
            assert live.jobs().data == before
            assert live.send("again", idempotency_key="once") == (before[1].id, True)
            assert live.send("new").id > before[1].id
            live.ack(running.receipt)
            assert bodies(live.receive(10)) == ["behind", "new"]
        finally:
            connection.close()
