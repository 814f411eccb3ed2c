import sys
from datetime import datetime, timedelta

import pytest
from django.db import transaction
from mcp import StdioServerParameters

from django_plaxqueue import Message, drain, get_primitive, get_queue, job_options, save_schedule
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import AuditEntry, Job
from django_plaxqueue.testing import advance, capture
from tests.client.helpers import bodies, fill, leased, now, statements
from tests.events import tasks
from tests.remote.agent import connected
from tests.remote.servers import environment, ok, serving
from tests.waiting import wait_until

MINUTE = timedelta(minutes=1)


def state(queue, id):
    record = queue.get(id)
    return record.status, record.error_type


def test_it_counts_from_when_the_job_first_comes_due(queue):
    later, past, at = now() + 5 * MINUTE, now() - 5 * MINUTE, now() + 60 * MINUTE
    timings = [{}, {"delay": "5m"}, {"run_at": later}, {"run_at": past}]
    messages = [Message(0, expires="1m", **timing) for timing in timings]
    *due, overdue, fixed, never = (
        queue.get(sent.id) for sent in queue.send_batch([*messages, Message(0, expires=at), Message(0)])
    )
    assert [job.expires_at - job.run_at for job in due] == [MINUTE] * 3
    assert (overdue.expires_at, fixed.expires_at, never.expires_at) == (overdue.created_at + MINUTE, at, None)


@pytest.mark.parametrize("consume", ["receive", "take"])
def test_a_claim_marks_it_dead_and_delivers_the_rest(queue, deaths, consume):
    late = queue.send("late", expires="1m")
    queue.send("in time", expires="3m")
    advance("2m")
    assert bodies(getattr(queue, consume)(10)) == ["in time"]
    assert [(job.id, job.error_type, job.attempts) for job in deaths] == [(late.id, "expired", 0)]
    assert AuditEntry.objects.get(action="expire").job_ids == [late.id]


def test_a_running_job_does_not_expire_but_its_retry_does(queue):
    finishing, failing = (leased(queue, expires="10s") for _ in range(2))
    advance("20s")
    drain()
    finishing.ack()
    failing.retry(0, "boom")
    assert not queue.receive()
    assert [state(queue, job.id) for job in (finishing, failing)] == [("done", None), ("dead", "expired")]
    assert queue.get(failing.id).errors[0]["error"] == "boom"


def test_a_requeue_clears_it(queue):
    id = queue.send("late", expires="1m").id
    advance("2m")
    drain()
    queue.requeue(id)
    assert (queue.get(id).expires_at, bodies(queue.receive())) == (None, ["late"])


def test_jobs_behind_a_key_expire_and_one_that_held_it_makes_way(queue):
    holder = leased(queue, concurrency_key="k", expires="1m")
    holder.retry("1h")
    parked = queue.send("parked", concurrency_key="k", expires="1m")
    queue.send("last", concurrency_key="k")
    advance("2m")
    assert bodies(queue.receive(10)) == ["last"]
    assert {state(queue, job.id) for job in (holder, parked)} == {("dead", "expired")}


def test_a_claim_behind_many_expired_jobs_removes_one_batch_and_delivers(queue, caplog):
    caplog.set_level("CRITICAL", "django_plaxqueue")
    fill(queue, 2500, expires="1s")
    queue.send("live")
    advance("1m")
    assert bodies(queue.receive()) == ["live"]
    assert Job.objects.filter(status="dead").count() == 1000
    drain()
    assert Job.objects.filter(status="dead").count() == 2500


def test_a_worker_expires_the_jobs_of_a_held_queue_that_it_does_not_serve(live, start):
    live.hold()
    id = live.send("late", expires="1s").id
    start("refunds")
    wait_until(lambda: state(live, id) == ("dead", "expired"))


def test_a_prefetched_job_that_expires_behind_a_slow_one_does_not_start(start, journal):
    codes = get_queue("codes")
    start("codes", "--concurrency", "1")
    fill(codes, 200)  # They teach the worker that it may prefetch.
    journal.wait_for("code", 200)
    late = codes.send_batch([Message("slow"), Message("late", expires="250ms")])[1].id
    wait_until(lambda: codes.get(late).completed_at)
    assert (state(codes, late), journal.find("code", body="late")) == (("dead", "expired"), [])


def test_a_tenants_job_expires_in_its_line(queue):
    late = queue.send("late", tenant="acme", expires="1m")
    queue.send("live", tenant="acme")
    advance("2m")
    assert (bodies(queue.receive(10)), state(queue, late.id)) == (["live"], ("dead", "expired"))


def test_a_locked_job_holds_up_no_claim(live, session):
    locked = live.send("late", expires="1s").id
    live.send("live")
    advance("1m")
    with transaction.atomic():
        Job.objects.select_for_update().get(id=locked)
        assert session().run(lambda: bodies(live.receive(10))) == ["live"]


def test_a_task_fails_and_says_why(db, heard):
    result = tasks.charge.enqueue(tasks.UUID(int=1), tasks.Decimal(1))
    advance("11m")
    drain()
    result.refresh()
    assert (result.status, result.attempts, result.errors[-1].traceback) == ("FAILED", 0, "expired\n")
    assert ("finished", "FAILED", "PlaxQueueError") in heard


def test_publishes_blocks_schedules_and_the_command_line_take_it(queue, cli):
    primitive, at = get_primitive(), now() + 60 * MINUTE
    primitive.topics.subscribe("news", queue.name)
    primitive.topics.publish("news", 0, expires="1m")
    with job_options(expires="1m"):
        queue.send(1)
    cli(f"send {queue.name} 2 --expires 1m")
    assert {job.expires_at - job.run_at for job in queue.jobs()} == {MINUTE}
    primitive.topics.publish("news", 3, expires=at)
    cli(f"send {queue.name} 4 --expires {at.isoformat()}")
    assert Job.objects.filter(expires_at=at).count() == 2
    save_schedule("hourly", every="1h", queue="ticks", expires="1m")
    advance("1h")
    drain()
    [tick] = get_queue("ticks").jobs()
    assert tick.expires_at - tick.created_at == MINUTE
    with pytest.raises(InvalidArgument, match="expires is a duration"):
        save_schedule("hourly", every="1h", queue="ticks", expires=at)


def test_http_takes_and_shows_expiry_and_debounce(live):
    path, at = f"primitives/default/queues/{live.name}", now() + 60 * MINUTE
    with serving("uvicorn") as server, server.client() as http:
        options = {"debounce_key": 7, "delay": "5s", "max_delay": "1m"}
        sent = [
            http.post(f"{path}/send", json={"body": n, "expires": expires, **options}).json()
            for n, expires in enumerate(["1m", 60_000, at.isoformat()])
        ]
        shown = ok(http.get(f"{path}/jobs/{sent[0]['id']}"))
    assert [each["duplicate"] for each in sent] == [False, True, True]
    assert (shown["body"], shown["debounce_key"], datetime.fromisoformat(shown["expires_at"])) == (2, "7", at)


def test_mcp_takes_expiry_and_debounce(live):
    arguments = ["-m", "django", "plaxqueue", "mcp", "--group", "default"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment("mcp"))
    with connected(server) as agent:
        for body in (1, 2):
            agent("queue_send", queue=live.name, body=body, debounce_key="doc", expires="1m")
    [job] = live.jobs()
    assert (job.body, job.expires_at - job.run_at) == (2, MINUTE)


def test_capture_records_it():
    with capture() as outbox:
        get_queue("emails").send(0, expires="10m")
        tasks.reindex.enqueue(7)
    outbox.assert_sent("emails", expires="10m")
    outbox.assert_enqueued(tasks.reindex, debounce_key="7", delay="5s", max_delay="1m")


@pytest.mark.parametrize("value", [0, 600, "-1m", "soon", "2030-13-01", datetime(2030, 1, 1), True, []])
def test_a_bad_value_is_refused_by_name_before_any_sql(queue, value):
    with statements() as seen, pytest.raises(InvalidArgument, match="expires"):
        queue.send(0, expires=value)
    assert not seen


def test_a_time_before_run_at_is_refused(queue):
    with pytest.raises(InvalidArgument, match="expires must be later than run_at"):
        queue.send(0, expires=now() + MINUTE, run_at=now() + 2 * MINUTE)
