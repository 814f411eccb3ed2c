"""receive(), consume() and settling."""

import dataclasses
import logging
import threading
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction

from django_plaxqueue import Message, create_primitive, get_queue
from django_plaxqueue.errors import LeaseExpired, NotFound, ReceiptMismatch
from django_plaxqueue.signals import claim_attempted, job_dead
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.settle import Outcome
from tests.client.helpers import bodies, connected, fill, ids, leased, now, pass_time, sql

#: Each way to use a receipt, with the arguments that it needs.
USES = {
    "ack": (),
    "retry": (),
    "dead_letter": ("no",),
    "snooze": ("1m",),
    "heartbeat": ("1h",),
    "progress": (1,),
    "delete": (),
    "archive": (),
}


def test_order_is_priority_then_run_at_then_id(queue):
    past = now() - timedelta(hours=1)
    queue.send_batch(
        [
            Message("lowest", priority=-100, run_at=past),
            Message("first id"),
            Message("second id"),
            Message("earlier", run_at=past),
            Message("not due", priority=100, delay="1h"),
            Message("highest", priority=100),
        ]
    )
    assert bodies(queue.receive(3)) == ["highest", "earlier", "first id"]
    assert bodies(queue.receive(3)) == ["second id", "lowest"]
    assert queue.receive(3) == []


def test_defaults_are_one_job_for_thirty_seconds(queue):
    fill(queue, 2)
    before = now()
    [job] = queue.receive()
    assert (job.body, job.attempts, job.last_error, job.data.status) == (0, 1, None, "leased")
    assert before <= job.data.lease_until - timedelta(seconds=30) <= now()
    assert job.data == queue.get(job.id)


def test_max_receive_is_a_setting(queue, settings):
    settings.PLAXQUEUE = {"MAX_RECEIVE": 1000}
    sent = fill(queue, 1001)
    assert ids(queue.receive(1000)) == sent[:1000]


def test_queues_and_primitives_do_not_mix(queue):
    get_queue("other").send(1)
    create_primitive("jobs").queue("emails").send(1)
    assert queue.receive() == queue.take() == []


def test_receipts_are_random_and_never_shown(queue):
    fill(queue, 5)
    jobs = queue.receive(5)
    pass_time(30)
    jobs += queue.receive(5)
    proofs = {job.receipt.partition(".")[2] for job in jobs}
    [(token,)] = sql("SELECT DISTINCT token FROM plaxqueue_job")
    # Hashes have little in common, where a token with a counter would differ in one place.
    assert len({proof[:12] for proof in proofs}) == len({proof[-12:] for proof in proofs}) == 10
    assert not any(token in job.receipt for job in jobs)
    shown = repr([jobs, dataclasses.asdict(jobs[-1].data), queue.jobs()])
    assert not any(secret in shown for secret in (token, *proofs))


def test_a_receipt_is_no_use_for_another_job_of_its_claim(queue):
    fill(queue, 2)
    first, second = queue.receive(2)
    forged = f"{second.id}.{first.receipt.partition('.')[2]}"
    assert queue.ack_batch([forged, first.receipt]) == [forged]
    assert queue.get(second.id).status == "leased"
    pass_time(30)
    with pytest.raises(ReceiptMismatch) as caught:
        queue.ack(forged)
    assert caught.type is ReceiptMismatch


def test_pinning_holds_no_other_job_of_the_claim_that_has_come_to_lie_in_that_place(queue):
    fill(queue, 2)
    first, _ = queue.receive(2)
    rows = sql("SELECT ctid::text, token FROM plaxqueue_job")
    claim = Outcome(first.id, rows[0][1])
    assert leases.pin(first._address, [place for place, _ in rows], [claim]) == {first.id}


def test_ack(queue):
    job = leased(queue)
    job.ack({"sent": True})
    record = queue.get(job.id)
    assert (record.status, record.result, record.lease_until) == ("done", {"sent": True}, None)
    assert job.data.updated_at < record.updated_at == record.completed_at


def test_retry_backs_off_and_then_dies(queue, deaths):
    job = leased(queue, max_attempts=3)
    for attempt, seconds in [(1, 2), (2, 4)]:
        job.retry(error=f"failure {attempt}")
        record = queue.get(job.id)
        assert (record.status, record.run_at - record.updated_at) == ("ready", timedelta(seconds=seconds))
        pass_time(seconds)
        [job] = queue.receive()
        assert (job.attempts, job.last_error) == (attempt + 1, f"failure {attempt}")
    job.retry(error=KeyError("k"))
    record = queue.get(job.id)
    assert (record.status, record.error_type, deaths) == ("dead", "builtins.KeyError", [record])
    assert [(each["attempt"], each["error"]) for each in record.errors] == [
        (1, "failure 1"),
        (2, "failure 2"),
        (3, "KeyError: 'k'"),
    ]


def test_without_max_attempts_a_job_never_dies_and_keeps_its_latest_errors(queue):
    job = leased(queue, max_attempts=None)
    for _ in range(30):
        job.retry(delay=0, error="again")
        [job] = queue.receive()
    assert [each["attempt"] for each in job.data.errors] == list(range(11, 31))


def test_dead_letter(queue):
    job = leased(queue)
    job.dead_letter("no such user")
    [record] = queue.jobs("dead").data
    assert (record.id, record.last_error, record.attempts) == (job.id, "no such user", 1)
    pass_time(86_400)
    assert queue.receive() == []


def test_snooze_gives_the_attempt_back(queue):
    leased(queue, max_attempts=1).snooze("1m")
    assert queue.receive() == []
    pass_time(60)
    [job] = queue.receive()
    assert (job.attempts, job.data.errors) == (1, [])


def test_heartbeat_extends_from_now_and_never_shortens(queue):
    job = leased(queue)

    def seconds_left():
        return round((queue.get(job.id).lease_until - now()).total_seconds(), -1)

    pass_time(20)
    job.heartbeat()
    assert seconds_left() == 30
    job.heartbeat("10m")
    job.heartbeat("1s")
    job.heartbeat()
    assert seconds_left() == 600
    pass_time(590)
    job.heartbeat()
    assert seconds_left() == 30


@pytest.mark.parametrize("how", ["delete", "archive"])
def test_delete_and_archive_remove_the_job(queue, how):
    job = leased(queue, {"b": 1, "a": None})
    getattr(job, how)()
    with pytest.raises(NotFound):
        queue.get(job.id)
    kept = [(row.job_id, row.body, row.attempts, row.archived_at <= now()) for row in queue.archived().data]
    assert kept == ([(job.id, {"b": 1, "a": None}, 1, True)] if how == "archive" else [])


@pytest.mark.parametrize("use", USES)
def test_only_the_live_receipt_has_any_effect(queue, use):
    def refused(client, receipt, error):
        before = queue.jobs().data
        with pytest.raises(ReceiptMismatch) as caught:
            getattr(client, use)(receipt, *USES[use])
        assert (caught.type, queue.jobs().data) == (error, before)

    used = leased(queue)
    used.retry(delay=0)
    [late] = queue.receive()
    neighbour = leased(queue)
    token = late.receipt.partition(".")[2]
    for forged in ("", "x", "\0", f"{late.id}.{uuid4().hex}", f"{neighbour.id}.{token}", f"{2**63}.{token}"):
        refused(queue, forged, ReceiptMismatch)
    refused(queue, used.receipt, ReceiptMismatch)
    refused(get_queue("other"), late.receipt, ReceiptMismatch)
    refused(create_primitive("jobs").queue("emails"), late.receipt, ReceiptMismatch)

    pass_time(30)
    refused(queue, late.receipt, LeaseExpired)
    [current] = queue.receive()
    refused(queue, late.receipt, LeaseExpired)
    before = queue.jobs().data
    getattr(get_queue("emails"), use)(current.receipt, *USES[use])
    assert queue.jobs().data != before


def test_ack_batch_returns_what_it_refused(queue):
    late = leased(queue)
    pass_time(30)
    fill(queue, 2)
    again, used, good = queue.receive(3)
    used.ack()
    foreign = leased(get_queue("other"))
    receipts = [again.receipt, late.receipt, "forged", used.receipt, foreign.receipt, good.receipt]
    assert queue.ack_batch(iter(receipts)) == receipts[1:5]
    assert sorted(ids(queue.jobs("done").data)) == ids([again, used, good])
    assert queue.ack_batch([]) == []


def test_expired_lease_is_reclaimed_in_its_place(queue, deaths):
    _, last_try, _ = queue.send_batch([Message("first"), Message("doomed", max_attempts=1), Message("third")])
    queue.receive(2)
    pass_time(30)
    first, third = queue.receive(10)
    assert (first.body, first.attempts, first.last_error, third.body) == (
        "first",
        2,
        "lease expired",
        "third",
    )
    assert [(job.id, job.status, job.last_error) for job in deaths] == [
        (last_try.id, "dead", "lease expired")
    ]


def test_more_expired_leases_than_one_statement_reclaims(queue, settings):
    settings.PLAXQUEUE = {"MAX_RECEIVE": 1000}
    sent = fill(queue, 1200)
    queue.receive(200, lease="1m")
    queue.receive(1000)
    pass_time(60)
    assert ids(queue.receive()) == sent[:1]


def test_death_is_reported_once_it_commits(live, deaths, caplog):
    job = leased(live, "secret")
    with transaction.atomic():
        job.dead_letter("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        job.dead_letter(ValueError("bad"))
        assert deaths == []
    assert [record.last_error for record in deaths] == ["ValueError: bad"]
    [entry] = caplog.records
    assert (entry.levelno, entry.job_id, entry.exc_info[0]) == (logging.ERROR, job.id, ValueError)
    assert "secret" not in caplog.text


def test_failing_receiver_of_job_dead_harms_nothing(queue, deaths):
    with connected(job_dead, lambda **kwargs: 1 / 0):
        leased(queue).dead_letter("no")
    assert deaths == queue.jobs("dead").data != []


def test_claim_attempted(queue):
    seen = []
    fill(queue, 2)
    with connected(claim_attempted, lambda queue, count, **kwargs: seen.append((queue, count))):
        queue.receive(10)
        queue.take()
    assert seen == [("emails", 2), ("emails", 0)]


@pytest.mark.parametrize(
    "queue_name",
    [
        pytest.param(name, marks=pytest.mark.django_db(transaction=name == "live"))
        for name in ("test", "live")
    ],
)
def test_what_commits_its_own_work_refuses_to_run_in_a_transaction(queue_name):
    queue = get_queue(queue_name)
    queue.send(1)
    with transaction.atomic():
        for call in (queue.receive, lambda: next(queue.consume()), lambda: queue.process(len, wait=None)):
            with pytest.raises(RuntimeError, match="non_atomic_requests"):
                call()
        assert queue.count().visible == 1


def test_consume_gives_back_on_break_what_it_has_not_yielded(queue):
    fill(queue, 5)
    for job in queue.consume(max=4):
        if job.body == 1:
            break
    assert [(job.body, job.attempts) for job in queue.receive(10)] == [(2, 1), (3, 1), (4, 1)]


def test_consume_ends_when_stop_is_set(queue):
    fill(queue, 5)
    stop, seen = threading.Event(), []
    for job in queue.consume(max=2, stop=stop):
        seen.append(job.body)
        job.ack()
        if job.body == 2:
            stop.set()
    assert (seen, queue.count()) == ([0, 1, 2], (2, 0))


def test_consume_never_yields_a_job_whose_lease_has_ended(queue):
    fill(queue, 4)
    jobs = queue.consume(max=4)
    next(jobs).ack()
    queue.cancel(queue.jobs("leased").data[0].id)
    pass_time(30)
    [stolen] = queue.receive()
    job = next(jobs)
    job.ack()
    assert (stolen.body, job.body) == (2, 3)


def test_consume_does_not_charge_for_a_lease_that_ended_in_its_own_hands(queue):
    fill(queue, 2, max_attempts=2)
    jobs = queue.consume(max=2)
    next(jobs).ack()
    pass_time(30)
    job = next(jobs)
    assert (job.body, job.attempts, job.last_error) == (1, 1, None)


def test_consume_checks_a_lease_that_ended_during_a_slow_claim(queue):
    class SlowOnce:
        encode, naps = int, [0.3]

        def decode(self, value):
            sql("SELECT pg_sleep(%s)", self.naps.pop() if self.naps else 0)
            return value

    queue.send(1)
    for job in get_queue("emails", codec=SlowOnce()).consume(lease="250ms"):
        assert job.data.started_at > job.data.created_at + timedelta(seconds=0.3)
        break
