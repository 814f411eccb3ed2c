"""Concurrency keys, limits, holds, cancel and progress."""

import signal
from datetime import timedelta

import pytest
from django.db import transaction

from django_plaxqueue import Message, get_queue
from django_plaxqueue.client import job as job_module
from django_plaxqueue.errors import ReceiptMismatch
from tests.client.helpers import bodies, fill, ids, leased, now, pass_time, statements


def test_key_runs_one_job_at_a_time_in_order_whatever_the_priority(queue):
    for body, priority in [("a1", -5), ("a2", 100), ("b1", 1), ("a3", 0)]:
        queue.send(body, concurrency_key=body[0], priority=priority)
    queue.send("plain")
    b1, plain, a1 = queue.receive(10)
    assert (bodies([b1, plain, a1]), queue.receive(10)) == (["b1", "plain", "a1"], [])
    a1.ack()
    assert [bodies(queue.take(10)) for _ in range(3)] == [["a2"], ["a3"], []]


def test_key_is_per_queue(queue):
    leased(queue, concurrency_key="k")
    assert leased(get_queue("other"), concurrency_key="k").queue == "other"


AFTER = {
    "ack": (lambda queue, job: job.ack(), True),
    "delete": (lambda queue, job: job.delete(), True),
    "archive": (lambda queue, job: job.archive(), True),
    "dead_letter": (lambda queue, job: job.dead_letter("no"), True),
    "cancel, and its lease ends": (lambda queue, job: (queue.cancel(job.id), pass_time(30)), True),
    "last retry": (lambda queue, job: (job.retry(0), queue.receive()[0].retry()), True),
    "last lease": (lambda queue, job: (job.retry(0), queue.receive(), pass_time(30)), True),
    "discard while waiting": (lambda queue, job: (job.retry("1h"), queue.discard(job.id)), True),
    "cancel while waiting": (lambda queue, job: (job.retry("1h"), queue.cancel(job.id)), True),
    "retry": (lambda queue, job: job.retry("1h"), False),
    "snooze": (lambda queue, job: job.snooze("1h"), False),
}


@pytest.mark.parametrize("how", AFTER)
def test_what_frees_a_key(queue, how):
    change, frees = AFTER[how]
    fill(queue, 3, concurrency_key="k", max_attempts=2)
    change(queue, queue.receive(10)[0])
    assert bodies(queue.receive(10)) == ([1] if frees else [])
    pass_time(3600)
    assert bodies(queue.receive(10)) == ([1] if frees else [0])


def test_job_that_has_never_been_due_blocks_nothing(queue):
    queue.send("delayed", delay="1h", concurrency_key="k")
    leased(queue, "sent later", concurrency_key="k").ack()
    assert queue.receive() == []
    pass_time(3600)
    queue.send("due last", concurrency_key="k")
    assert [bodies(queue.take(10)) for _ in range(2)] == [["delayed"], ["due last"]]


def test_requeued_job_goes_to_the_back_of_its_key(queue):
    fill(queue, 3, concurrency_key="k")
    [first], [second] = queue.take(), queue.receive()
    queue.requeue(first.id)
    assert queue.receive() == []
    second.ack()
    assert [bodies(queue.take(10)) for _ in range(2)] == [[2], [0]]


def test_priority_holds_across_more_keys_than_one_statement_admits(queue):
    queue.send_batch(Message(n, concurrency_key=n) for n in range(1500))
    queue.send("urgent", concurrency_key="k", priority=1)
    assert bodies(queue.receive(2)) == ["urgent", 0]


@pytest.mark.parametrize(("end", "following"), [("commit", 1), ("rollback", 0)])
def test_open_take_holds_its_key_and_no_other(live, session, end, following):
    fill(live, 2, concurrency_key="k")
    live.send("other", concurrency_key="other")
    taker = session().begin()
    assert bodies(taker.run(live.take)) == [0]
    live.send(2, concurrency_key="k")
    assert bodies(live.receive(10)) == ["other"]
    getattr(taker, end)()
    assert bodies(live.receive(10)) == [following]


def test_killed_holder_of_a_key_is_recovered_and_the_next_follows(live, script):
    fill(live, 2, concurrency_key="k")
    assert script("die_after_receive") == -signal.SIGKILL
    assert live.receive(10) == []
    pass_time(30)
    [again] = live.receive(10)
    assert (again.body, again.attempts, live.receive(10)) == (0, 2, [])
    again.ack()
    assert bodies(live.receive(10)) == [1]


def test_send_behind_a_holder_commits_just_after_the_holders_ack(live, session):
    holder, sender = leased(live, concurrency_key="k"), session().begin()
    sender.run(live.send, "late", concurrency_key="k")
    holder.ack()
    assert live.receive() == []
    sender.commit()
    assert bodies(live.receive()) == ["late"]


def test_holders_ack_commits_just_after_the_send_behind_it(live, session):
    holder, settler = leased(live, concurrency_key="k"), session().begin()
    settler.run(holder.ack)
    live.send("next", concurrency_key="k")
    assert live.receive() == []
    settler.commit()
    assert bodies(live.receive()) == ["next"]


def test_eight_processes_keep_each_keys_order(live, script):
    live.send_batch(Message(n, concurrency_key=n % 5, priority=n % 7) for n in range(300))
    assert [body for _, _, body in script("work_through_keys")] == sorted(range(300), key=lambda n: n % 5)


@pytest.mark.parametrize(
    ("limit", "rounds"),
    [({"max_in_flight": 1}, [1] * 5), ({"rate": "7/1h"}, [7, 0, 0, 0, 0])],
    ids=["flight", "rate"],
)
def test_eight_processes_receive_at_the_same_instant_and_the_limit_holds_exactly(live, script, limit, rounds):
    live.configure(**limit)
    fill(live, 200)
    assert script("receive_in_rounds") == rounds


def test_max_in_flight_counts_live_leases(queue):
    queue.configure(max_in_flight=2)
    fill(queue, 5)
    first, _ = queue.receive(10)
    assert (queue.receive(), queue.take(), queue.process(len)) == ([], [], None)
    first.ack()
    assert bodies(queue.receive(10)) == [2]
    pass_time(30)
    assert bodies(queue.receive(10)) == [1, 2]


def test_rate_allows_a_burst_and_then_slides(queue):
    queue.configure(rate="5/1m")
    fill(queue, 20)
    taken = [len(queue.take(2))]
    for seconds in (40, 10, 10, 40):
        pass_time(seconds)
        taken.append(len(queue.take(20)))
    assert taken == [2, 3, 0, 2, 3]


def test_rate_counts_each_delivery_and_not_a_take_that_rolled_back(queue):
    queue.configure(rate="2/h")
    queue.send(1)
    with transaction.atomic():
        assert len(queue.take()) == 1
        transaction.set_rollback(True)
    for _ in range(2):
        queue.receive()[0].retry(delay=0)
    assert queue.receive() == []


def test_configure_lies_over_the_settings(queue, settings):
    def in_force():
        return queue.settings().max_in_flight, queue.settings().rate, len(queue.take(10))

    settings.PLAXQUEUE = {"QUEUES": {"emails": {"max_in_flight": 2}}}
    fill(queue, 40)
    assert in_force() == (2, None, 2)
    queue.configure(max_in_flight=3)
    queue.configure(rate="100/1m")
    assert in_force() == (3, "100/1m", 3)
    queue.configure(max_in_flight=None)
    assert in_force() == (None, "100/1m", 10)
    queue.configure(reset=True)
    assert in_force() == (2, None, 2)


def test_hold_accepts_sends_and_settles_and_delivers_nothing(queue):
    running = leased(queue)
    queue.hold()
    queue.send("held")
    running.ack()
    pass_time(86_400)
    assert (queue.receive(), queue.take(), queue.process(len)) == ([], [], None)
    assert (queue.settings().held, leased(get_queue("other")).attempts) == (True, 1)
    queue.release()
    assert (queue.settings().held, bodies(queue.receive())) == (False, ["held"])


def test_hold_with_a_duration_releases_itself(queue):
    queue.send("held")
    start = now()
    queue.hold("2m")
    assert start <= queue.settings().held_until - timedelta(minutes=2) <= now()
    assert queue.receive() == []
    pass_time(120)
    assert (queue.settings().held, bodies(queue.receive())) == (False, ["held"])


@pytest.mark.parametrize(
    ("first", "second", "minutes"),
    [(None, "2m", None), ("2m", None, None), ("1h", "2m", 60), ("2m", "1h", 60)],
)
def test_of_two_holds_the_longer_counts_until_a_release(queue, first, second, minutes):
    def minutes_left():
        assert queue.settings().held
        until = queue.settings().held_until
        return until and round((until - now()) / timedelta(minutes=1))

    queue.hold(first)
    queue.hold(second)
    assert minutes_left() == minutes
    queue.release()
    queue.hold("5m")
    assert minutes_left() == 5


@pytest.mark.parametrize("state", ["ready", "leased", "behind a key"])
def test_cancel(queue, deaths, state):
    first, second = fill(queue, 2, concurrency_key="k" if state == "behind a key" else None)
    running = [] if state == "ready" else queue.receive(2)
    queue.cancel(second)
    assert [(job.id, job.status, job.last_error) for job in deaths] == [(second, "dead", "cancelled")]
    for job in running[1:]:
        with pytest.raises(ReceiptMismatch, match="cancelled"):
            job.ack()
    pass_time(30)
    assert (ids(queue.take(10)), queue.take(10)) == ([first], [])


def test_progress_is_throttled_and_the_last_one_is_kept(queue, monkeypatch):
    monkeypatch.setattr(job_module, "PROGRESS_EVERY", 3600)
    monkeypatch.setattr(job_module.ReceivedJob, "_progress_at", -3600)
    job = leased(queue)
    with statements() as seen:
        for done in range(40, 101):
            job.progress(done, 100, "resizing\0")
    assert (len(seen), queue.get(job.id).progress) == (
        1,
        {"done": 40, "total": 100, "message": "resizing\ufffd"},
    )
    job.retry(delay=0)
    assert queue.get(job.id).progress["done"] == 100
    assert queue.receive()[0].data.progress is None
