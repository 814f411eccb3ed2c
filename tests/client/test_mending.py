"""Looking at jobs and mending them."""

from datetime import timedelta

import pytest

from django_plaxqueue import Message, get_queue
from django_plaxqueue.client.selection import BATCH
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, NotFound
from tests.client.helpers import (
    PATIENCE,
    bodies,
    fill,
    ids,
    leased,
    now,
    pass_time,
    sql,
    wait_for_blocked_statement,
)
from tests.waiting import wait_until


def dead(queue, body="job", error="no", **options):
    job = leased(queue, body, **options)
    job.dead_letter(error)
    return job.id


def every_page(listing, *args, limit):
    pages = [listing(*args, limit=limit)]
    while pages[-1].next:
        pages.append(listing(*args, limit=limit, after=pages[-1].next))
    assert all(len(page.data) == limit for page in pages[:-1])
    assert pages[-1].data
    return [record for page in pages for record in page.data]


def test_count(queue):
    leased(queue).ack()
    dead(queue)
    fill(queue, 6)
    queue.send("delayed", delay="1h")
    get_queue("other").send(1)
    queue.receive(1, lease="1m")
    queue.receive(2, lease="10m")
    count = queue.count()
    assert (count.visible, count.in_flight) == (3, 3)
    pass_time(60)
    assert queue.count() == (4, 2)


def test_another_queues_job_is_not_found(queue):
    other = get_queue("other")
    job_id = dead(other)
    for call in (queue.get, queue.requeue, queue.discard, queue.cancel):
        with pytest.raises(NotFound, match=str(job_id)):
            call(job_id)
    assert other.get(str(job_id)).status == "dead"


@pytest.mark.parametrize("limit", [1, 4, 24, 50])
def test_ready_jobs_are_paged_in_the_order_of_delivery(queue, limit):
    messages = [
        Message([-priority, hours, key or ""], priority=priority, delay=f"{hours}h", concurrency_key=key)
        for priority in (0, -100, 100, 1)
        for hours in (2, 0, 1)
        for key in (None, "k")
    ]
    queue.send_batch(messages)
    get_queue("other").send(1)
    assert bodies(every_page(queue.jobs, "ready", limit=limit)) == sorted(bodies(messages))


def test_other_listings_are_paged_in_their_order(queue):
    sent = fill(queue, 12)
    jobs = queue.receive(10)
    jobs[2].ack()
    queue.ack_batch([jobs[1].receipt, jobs[0].receipt])
    for job in jobs[5:2:-1]:
        job.dead_letter("no")
    jobs[6].heartbeat("1h")
    expected = {"done": [2, 0, 1], "dead": [5, 4, 3], "leased": [6, 7, 8, 9], None: list(range(len(sent)))}
    for limit in (1, 2, 3):
        assert {
            status: bodies(every_page(queue.jobs, status, limit=limit)) for status in expected
        } == expected


def test_a_page_reads_like_a_list(queue):
    sent = fill(queue, 3)
    page = queue.jobs(limit=2)
    assert ([job.id for job in page], len(page), page[-1].id) == (sent[:2], 2, sent[1])
    assert not queue.archived()


def test_paging_is_by_key(queue):
    sent = [dead(queue, n) for n in range(4)]
    page = queue.jobs(status="dead", limit=2)
    queue.discard(sent[0])
    queue.discard(sent[1])
    assert ids(queue.jobs(status="dead", after=page.next).data) == sent[2:]


@pytest.mark.parametrize(
    "end", [lambda job: job.ack("result"), lambda job: job.retry()], ids=["done", "dead"]
)
def test_requeue_resets_a_finished_job(queue, end):
    job = leased(queue, max_attempts=1)
    end(job)
    queue.requeue(job.id)
    record = queue.get(job.id)
    assert (record.status, record.attempts, record.result, record.completed_at) == ("ready", 0, None, None)
    assert ids(queue.receive()) == [job.id]


@pytest.mark.parametrize("body", [{"mended": "100%"}, None])
def test_requeue_with_a_mended_body(queue, body):
    queue.requeue(dead(queue), body=body)
    assert bodies(queue.receive()) == [body]


def test_requeue_whose_dedupe_key_is_held_changes_nothing(queue):
    job_id = dead(queue, dedupe_key="k")
    queue.send("holder", dedupe_key="k")
    before = queue.jobs().data
    with pytest.raises(AlreadyExists, match="dedupe_key"):
        queue.requeue(job_id, body="mended")
    assert queue.jobs().data == before


def test_requeue_while_a_send_takes_its_dedupe_key(live, session):
    job_id = dead(live, dedupe_key="k")
    sender = session().begin()
    sender.run(live.send, "holder", dedupe_key="k")
    requeue = session().start(live.requeue, job_id)
    wait_for_blocked_statement()
    sender.commit()
    assert isinstance(requeue.exception(), AlreadyExists)


def test_bulk_requeue_and_a_batch_of_sends_share_keys_in_opposite_order(live, session):
    for key in "zma":
        dead(live, dedupe_key=key)
    # Both are under way, and the batch has the first key, before either can finish.
    blocker = session().begin()
    blocker.run(live.send, "blocker", dedupe_key="m")
    sending = session().start(live.send_batch, [Message(key, dedupe_key=key) for key in "amz"])
    wait_for_blocked_statement()
    requeue = session().start(live.select("dead").requeue)
    wait_until(lambda: len(sql("SELECT pid FROM pg_locks WHERE NOT granted")) == 2)
    # The requeue waits for the first key, and has not taken the last.
    assert not session().start(live.send, "z", dedupe_key="z").result(PATIENCE).duplicate
    blocker.rollback()
    assert [sent.duplicate for sent in sending.result(PATIENCE)] == [False, False, True]
    assert requeue.result(PATIENCE) == 0


def test_cancel_waits_for_an_open_take_and_sees_its_outcome(live, session):
    job_id = live.send(1).id
    taker = session().begin()
    taker.run(live.take)
    cancel = session().start(live.cancel, job_id)
    wait_for_blocked_statement()
    taker.commit()
    assert "is done" in str(cancel.exception())


def test_wrong_status_is_named(queue):
    finished, running, waiting = dead(queue), leased(queue).id, queue.send(1).id
    before = queue.jobs().data
    for call, job_id, status in [
        (queue.requeue, waiting, "ready"),
        (queue.requeue, running, "leased"),
        (queue.discard, running, "leased"),
        (queue.cancel, finished, "dead"),
    ]:
        with pytest.raises(InvalidArgument, match=f"is {status}"):
            call(job_id)
    assert queue.jobs().data == before


def test_discard(queue):
    fill(queue, 1)
    for job_id in (queue.take()[0].id, dead(queue), queue.send(1).id):
        queue.discard(job_id)
    assert queue.jobs().data == []


def test_purge_goes_by_status_and_completed_at(queue):
    other = get_queue("other")
    leased(queue, "old").ack()
    leased(other).ack()
    dead(queue, "dead")
    queue.send("sent long ago")
    pass_time(8 * 86_400)
    queue.take()
    assert queue.purge("done", older_than="7d") == 1
    assert bodies(queue.jobs().data) == ["dead", "sent long ago"]
    assert (queue.purge("dead"), queue.purge("dead"), other.purge("done")) == (1, 0, 1)


def test_purge_of_more_than_one_batch(queue):
    fill(queue, BATCH + 1)
    sql("UPDATE plaxqueue_job SET status = 'done', completed_at = now()")
    assert (queue.purge("done"), queue.jobs().data) == (BATCH + 1, [])


def test_selection_leaves_out_jobs_that_finish_later(queue):
    first = dead(queue)
    selection = queue.select("dead")
    dead(queue)
    assert (selection.count(), selection.requeue(), ids(queue.receive(10))) == (1, 1, [first])


def test_selection_filters(queue):
    first = dead(queue, error=KeyError())
    between = now()
    dead(queue, error=KeyError())
    dead(queue)
    for filters, count in [
        ({"error_type": "builtins.KeyError"}, 2),
        ({"error_type": "KeyError"}, 2),
        ({"error_type": None}, 1),
        ({"task": None}, 3),
        ({"task": "%(queue)s %s '\0"}, 0),
        ({"ids": [first]}, 1),
        ({"ids": []}, 0),
        ({"before": between}, 1),
        ({"older_than": "1h"}, 0),
    ]:
        selection = queue.select("dead", **filters)
        assert selection.count() == count
        assert count or selection.discard() == 0
    assert queue.select("dead", ids=[first]).discard() == 1


def test_selection_steps_past_jobs_whose_dedupe_key_is_held(queue):
    for n, key in enumerate(["a", "a", "a", "b", None]):
        dead(queue, n, dedupe_key=key)
    selection = queue.select("dead")
    steps = [selection.step("requeue", limit=2)]
    while steps[-1].next:
        steps.append(selection.step("requeue", steps[-1].next, limit=2))
    assert [(step.changed, step.skipped) for step in steps] == [(1, 1), (1, 1), (1, 0)]
    assert bodies(queue.receive(10)) == [0, 3, 4]


def test_requeue_spread_over_time(queue):
    fill(queue, 50)
    queue.take(50)
    start = now()
    assert queue.select("done").requeue(spread="1h") == 50
    times = [job.run_at for job in queue.jobs("ready").data]
    assert start <= times[0] < start + timedelta(minutes=30) < times[-1] <= now() + timedelta(hours=1)


def test_replay_archived_sends_a_new_job_without_keys(queue):
    for n in range(3):
        leased(queue, n, priority=5, meta={"a": 1}, idempotency_key=n, concurrency_key="c").archive()
    rows = every_page(queue.archived, limit=2)
    sent = queue.replay_archived(rows[1].id)
    [job] = queue.receive()
    assert (job.id, job.body, job.priority, job.meta, job.attempts) == (sent.id, 1, 5, {"a": 1}, 1)
    assert job.id != rows[1].job_id
    assert job.data.idempotency_key is job.data.concurrency_key is None
    assert queue.archived().data == rows
    with pytest.raises(NotFound, match="archive"):
        get_queue("other").replay_archived(rows[1].id)
