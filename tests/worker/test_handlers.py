"""What a handler's options and its job's methods do under a worker."""

from datetime import timedelta
from fractions import Fraction

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from django_plaxqueue import current_job, get_queue, handler
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import ArchivedJob, AuditEntry, Job
from tests.waiting import wait_until
from tests.worker.jobs import job, reaches, send, send_many, states, written

TENANTS = {"MIDDLEWARE": ["tests.worker.tenants.Tenants"]}
AT_HOME = {"language": "en-us", "zone": "UTC", "tenant": None, "trace": None}


@pytest.mark.parametrize("a", ["", "a"], ids=["sync", "async"])
def test_options(fleet, journal, a):
    kept = send(f"{a}sync", ["result", {"sum": 3}])
    default_backoff, hourly = send(f"{a}leased", "fail"), send(f"{a}hourly", "fail")
    Job.objects.filter(id=default_backoff).update(attempts=8)
    recovers, dies = send(f"{a}eager", ["fail", 3]), send(f"{a}eager", "fail", max_attempts=2)
    deleted, archived = send(f"{a}deleted"), send(f"{a}archived", ["result", 7])
    in_time = send(f"{a}timed")
    batched = send_many(f"{a}batch", 12)

    fleet.burst("--lease", "40s")

    assert (job(kept).status, job(kept).result, job(kept).lease) == ("done", {"sum": 3}, 40)
    assert job(default_backoff).lease == 3600
    assert job(default_backoff).run_at - job(default_backoff).updated_at == timedelta(seconds=2**9)
    assert job(hourly).run_at - job(hourly).updated_at == timedelta(hours=1)
    assert job(hourly).last_error.startswith("Traceback")
    assert job(hourly).last_error.endswith("ValueError: It went wrong")
    assert states(recovers, dies, in_time) == {("done", 3): 1, ("dead", 2): 1, ("done", 1): 1}
    assert [entry.id for entry in journal.find("job_dead")] == [dies]
    assert states(deleted, archived) == {}
    assert list(ArchivedJob.objects.values_list("job_id", "result")) == [(archived, 7)]
    assert sorted(entry.ids for entry in journal.find("batch")) == [batched[:5], batched[5:10], batched[10:]]
    assert states(*batched) == {("done", 1): 12}
    actors = AuditEntry.objects.exclude(action="send").values_list("actor", flat=True)
    assert {actor.partition(":")[0] for actor in actors} == {"worker"}


def test_an_async_handler_is_cancelled_at_its_timeout_and_its_process_goes_on(fleet, journal):
    late, after = send("atimed", "await_gate", max_attempts=1), send("atimed")

    fleet.burst("--concurrency", 1)

    assert (job(late).status, job(late).error_type) == ("dead", "builtins.TimeoutError")
    assert journal.wait_for("cancelled").pid == journal.wait_for("end", id=after).pid


def test_a_handler_settles_the_job_itself(fleet, journal):
    calls = [("ack", "mine"), ("snooze", "1h"), ("retry", "1h"), ("dead_letter", "no"), ("delete",)]
    sent = {queue: [send(queue, "write", ["call", *call]) for call in calls] for queue in ("sync", "atomic")}
    in_batch = [send("batch"), send("batch", ["call", "dead_letter", "no"]), send("batch")]

    worker = fleet.burst()

    for ids in sent.values():
        assert states(*ids) == {("done", 1): 1, ("ready", 0): 1, ("ready", 1): 1, ("dead", 1): 1}
        assert job(ids[0]).result == "mine"
    assert written() == sent["sync"] + sent["atomic"]
    assert [job(id).status for id in in_batch] == ["done", "dead", "done"]
    assert len(journal.find("job_dead")) == 3
    assert "WARNING" not in worker.log


def test_an_atomic_handlers_writes_commit_with_its_ack_or_not_at_all(fleet):
    good = send("atomic", "write", ["result", 1])
    endings = [["fail"], [["call", "ack"], "fail"], ["ack_by_receipt"], ["close_connection"]]
    bad = [send("atomic", "write", *steps, max_attempts=1) for steps in endings]

    fleet.burst()

    assert (job(good).status, job(good).result) == ("done", 1)
    assert states(*bad) == {("dead", 1): 4}
    assert "job.ack()" in job(bad[2]).last_error
    assert written() == [good]


def test_a_body_that_will_not_decode_fails_alone(fleet):
    queue = get_queue("fractions")
    ids = [queue.send(body, max_attempts=1).id for body in ("1/2", "one half", "1/3")]

    fleet.burst()

    assert [job(id).status for id in ids] == ["done", "dead", "done"]
    assert Fraction(job(ids[0]).result) == Fraction(5, 6)


def test_progress_and_heartbeat_from_an_atomic_handler_show_at_once_and_lock_nothing(fleet, journal):
    reports = [["call", "progress", done, 3, "resizing"] for done in (1, 2)]
    id = send("atomic", "write", ["call", "heartbeat", "1h"], *reports, "wait")
    fleet.start()
    journal.wait_for("waiting")

    # The second report is held back by the throttle, and must still arrive.
    wait_until(lambda: job(id).progress == {"done": 2, "total": 3, "message": "resizing"})
    with transaction.atomic():
        assert Job.objects.select_for_update(nowait=True).get().lease_until > job(id).started_at + timedelta(
            minutes=59
        )
    assert written() == []
    journal.open()
    assert reaches("done", id).attempts == 1


@pytest.mark.parametrize("queue", ["sync", "atomic", "atomic-batch"])
def test_a_job_is_cancelled_just_as_it_returns_in_a_batch_of_100(fleet, queue):
    cancelled = send(queue, "write", "be_cancelled")
    others = send_many(queue, 99, "write")

    fleet.burst()

    assert (job(cancelled).status, job(cancelled).last_error) == ("dead", "cancelled")
    assert states(*others) == {("done", 1): 99}
    assert written() == ([cancelled, *others] if queue == "sync" else others)


@pytest.mark.parametrize("a", ["", "a"], ids=["sync", "async"])
def test_job_a_leaves_a_mess_and_job_b_is_unaffected(fleet, a):
    messes = [["go_abroad"], ["fail"], [f"{a}open_transaction", f"{a}write"]]
    pairs = [
        (
            send(f"{a}sync", *steps, max_attempts=1, meta={"tenant": "acme"}),
            send(f"{a}sync", f"{a}write", "look"),
        )
        for steps in messes
    ]

    fleet.burst("--concurrency", 1, settings={"PLAXQUEUE": TENANTS})

    assert [job(mess).status for mess, _ in pairs] == ["done", "dead", "dead"]
    assert "left a transaction open" in job(pairs[2][0]).last_error
    assert [job(id).result for _, id in pairs] == [AT_HOME | {"current": id} for _, id in pairs]
    assert written() == [id for _, id in pairs]


def test_a_tenant_and_a_trace_id_travel_from_a_request_to_its_job(fleet, journal, client, settings):
    settings.PLAXQUEUE, settings.ROOT_URLCONF = TENANTS, "tests.worker.tenants"

    def order(queue, tenant):
        headers = {"X-Tenant": tenant, "Traceparent": f"trace-of-{queue}"}
        return client.post(f"/order/{queue}/", headers=headers).json()["id"]

    ids = {queue: order(queue, "acme") for queue in ("sync", "async", "atomic")}
    batched = [order("batch", tenant) for tenant in ("acme", "acme", "globex")]

    fleet.burst(settings={"PLAXQUEUE": TENANTS})

    for queue, id in ids.items():
        assert job(id).result == AT_HOME | {"tenant": "acme", "trace": f"trace-of-{queue}", "current": id}
    assert sorted(entry.ids for entry in journal.find("batch")) == [batched[:2], batched[2:]]
    assert current_job() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lease": 30}, "lease"),
        ({"lease": "50ms"}, "at least 200ms"),
        ({"timeout": "0s"}, "timeout"),
        ({"backoff": "5s"}, "backoff must be a function"),
        ({"atomic": "yes"}, "atomic"),
        ({"batch": 0}, "batch"),
        ({"on_success": "forget"}, "on_success"),
    ],
)
def test_bad_options_are_refused_where_they_are_declared(options, message):
    with pytest.raises(InvalidArgument, match=message):
        handler("emails", **options)


def test_an_async_handler_cannot_be_atomic(no_handlers):
    async def function(job):
        pass

    with pytest.raises(InvalidArgument, match="needs a sync function"):
        handler("emails", atomic=True)(function)


def test_a_queue_cannot_have_two_handlers(no_handlers):
    handler("emails")(send)

    with pytest.raises(ImproperlyConfigured, match="two handlers"):
        handler("emails")(send_many)
