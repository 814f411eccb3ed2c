import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from django_plaxqueue import Message, drain, enqueue_many, get_primitive, get_queue, job_options, task_options
from django_plaxqueue.errors import InvalidArgument, Paused
from django_plaxqueue.models import AuditEntry, Job
from django_plaxqueue.testing import advance
from tests.client.helpers import bodies, leased, now, statements
from tests.events import tasks
from tests.tasks.declared import calls
from tests.waiting import wait_until


def test_a_send_replaces_the_waiting_job_and_puts_it_off(queue):
    first = queue.send(1, debounce_key="doc", delay="5s", meta={"n": 1}, expires="1s")
    advance("4s")
    assert queue.send(2, debounce_key="doc", delay="5s", meta={"n": 2}) == (first.id, True)
    advance("4s")
    assert not queue.receive()
    advance("1s")
    [job] = queue.receive(10)
    assert (job.body, job.meta, job.data.debounce_key, job.data.concurrency_key) == (2, {"n": 2}, "doc", None)
    assert [entry.action for entry in AuditEntry.objects.order_by("id")] == ["send", "debounce", "receive"]


def test_it_is_never_put_off_past_max_delay_from_the_first(queue):
    for n in range(3):
        id = queue.send(n, debounce_key="doc", delay="30s", max_delay="1m").id
        advance("20s")
    record = queue.get(id)
    assert (record.run_at - record.created_at, bodies(queue.receive())) == (timedelta(minutes=1), [2])
    capped = queue.get(queue.send(0, debounce_key="other", delay="1h", max_delay="1m").id)
    assert capped.run_at - capped.created_at == timedelta(minutes=1)


@pytest.mark.parametrize("keys", [{}, {"concurrency_key": "customer"}], ids=["alone", "concurrency key"])
@pytest.mark.parametrize("again", ["retry", "snooze"])
def test_the_next_job_waits_until_the_first_has_ended(queue, again, keys):
    first = leased(queue, 1, debounce_key="doc", **keys)
    second = queue.send(2, debounce_key="doc", **keys)
    assert not second.duplicate
    assert not queue.receive()
    getattr(first, again)("1s")
    assert queue.send(3, debounce_key="doc", **keys) == (second.id, True)
    assert not queue.receive()
    advance("1s")
    [first] = queue.receive(10)
    assert first.body == 1
    first.ack()
    assert bodies(queue.receive(10)) == [3]


@pytest.mark.parametrize("tenant", [None, "acme"])
@pytest.mark.parametrize(("one", "other"), [("a", "b"), (None, "b"), ("a", None)])
def test_the_next_job_waits_even_with_another_concurrency_key(queue, one, other, tenant):
    first = leased(queue, 1, debounce_key="doc", concurrency_key=one, tenant=tenant)
    queue.send(2, debounce_key="doc", concurrency_key=other, tenant=tenant)
    queue.send("not held up", concurrency_key=other, tenant=tenant)
    assert bodies(queue.take(10)) == ["not held up"]
    first.retry("5s")
    advance("2s")
    assert not queue.receive()
    advance("3s")
    [first] = queue.receive(10)
    first.ack()
    advance("1s")
    assert bodies([first, *queue.receive(10)]) == [1, 2]


def test_another_tasks_run_with_the_same_key_holds_nothing_back(db):
    tasks.reindex.enqueue(7)
    tasks.thumbnail.enqueue(7)
    assert drain().done == 1


@pytest.mark.parametrize("key", [None, "customer"])
def test_a_cancelled_run_keeps_the_next_waiting_until_it_stops(queue, key):
    first = leased(queue, 1, debounce_key="doc")
    queue.cancel(first.id)
    queue.send(2, debounce_key="doc", concurrency_key=key)
    assert not queue.receive()
    advance("1m")
    assert bodies(queue.receive()) == [2]


@pytest.mark.parametrize("key", [None, "customer"])
def test_a_requeued_job_is_left_alone_by_sends_and_still_takes_its_turn(queue, key):
    cancelled = queue.send(1, debounce_key="doc", concurrency_key=key)
    queue.cancel(cancelled.id)
    waiting = queue.send(2, debounce_key="doc")
    queue.requeue(cancelled.id)
    assert queue.send(3, debounce_key="doc") == (waiting.id, True)
    [first] = queue.receive(10)
    first.ack()
    if key:
        advance("1s")
    assert bodies([first, *queue.receive(10)]) == [1, 3]


def test_a_job_that_is_put_off_gives_up_its_concurrency_key(queue):
    queue.send("blocker", priority=1)
    queue.send(1, debounce_key="doc", concurrency_key="customer")
    queue.send("other", concurrency_key="customer")
    assert bodies(queue.receive()) == ["blocker"]  # The claim has given the key to the first job.
    queue.send(2, debounce_key="doc", concurrency_key="customer", delay="1h")
    assert bodies(queue.receive(10)) == ["other"]


def test_a_send_rescues_a_job_that_was_about_to_be_marked_expired(queue):
    queue.send(1, debounce_key="doc", expires="1s")
    advance("1m")
    queue.send(2, debounce_key="doc", expires="1m")
    assert bodies(queue.receive()) == [2]


def test_a_batch_does_what_its_sends_would_one_by_one(queue):
    old = queue.send("old", debounce_key="a").id
    keys = [{"debounce_key": key} for key in "bab"] + [{}, {"dedupe_key": "b"}, {"debounce_key": "b"}]
    sent = queue.send_batch(Message(n, **options) for n, options in enumerate(keys))
    assert [each.duplicate for each in sent] == [False, True, True, False, False, True]
    assert (sent[1].id, sent[2].id, sent[5].id) == (old, sent[0].id, sent[0].id)
    assert sorted(bodies(queue.receive(10))) == [1, 3, 4, 5]


def test_the_job_does_not_start_while_a_senders_transaction_is_open(live, session):
    live.send(1, debounce_key="doc")
    consumer = session()
    with transaction.atomic():
        assert live.send(2, debounce_key="doc").duplicate
        assert not consumer.run(live.receive)
    assert bodies(consumer.run(live.receive)) == [2]


def test_a_tasks_key_is_its_own(db):
    calls.clear()
    first, again = tasks.reindex.enqueue(7, "a"), tasks.reindex.enqueue(7, note="b")
    assert (again.id, again.kwargs) == (first.id, {"note": "b"})
    [other, same] = enqueue_many(tasks.thumbnail, [[7], [7]])
    assert other.id == same.id != first.id
    with job_options(delay=0):
        tasks.reindex.enqueue(None)  # No key, so max_delay does not apply.
    drain()
    assert sorted(calls, key=str) == [("reindex", None, None), ("thumbnail", 7)]
    advance("5s")
    drain()
    assert calls[2:] == [("reindex", 7, "b")]


def test_a_block_gives_its_max_delay_only_to_debounced_sends(queue):
    with job_options(max_delay="1m", delay="1h"):
        plain, debounced = queue.send(0), queue.send(1, debounce_key="doc")
    assert queue.get(debounced.id).run_at < now() + timedelta(minutes=2) < queue.get(plain.id).run_at


def test_a_restored_job_takes_sends_again_and_a_paused_primitive_takes_none(live):
    primitive, id = get_primitive(), live.send(1, debounce_key="doc").id
    primitive.snapshot("before")
    live.take()
    live.send(2, debounce_key="doc")
    primitive.restore("before")
    assert live.send(3, debounce_key="doc") == (id, True)
    primitive.pause()
    with pytest.raises(Paused):
        live.send(4, debounce_key="doc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"debounce_key": ""}, "debounce_key must be"),
        ({"debounce_key": 1, "dedupe_key": 1}, "dedupe_key or debounce_key"),
        ({"debounce_key": 1, "max_delay": 60}, "max_delay needs a unit"),
        ({"max_delay": "1m"}, "pass debounce_key too"),
    ],
)
def test_bad_options_are_refused_before_any_sql(queue, options, message):
    with statements() as seen, pytest.raises(InvalidArgument, match=message):
        queue.send(0, **options)
    assert not seen


@pytest.mark.parametrize(
    "options",
    [{"debounce_key": "doc"}, {"max_delay": "1m"}, {"delay": 5}, {"expires": 0}, {"on_dead": print}],
    ids=str,
)
def test_bad_task_options_are_refused_by_name(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        task_options(**options)


def in_threads(function, arguments):
    def run(argument):
        try:
            return function(argument)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(run, arguments))


def test_batches_that_share_keys_do_not_deadlock(live):
    def send(seed):
        keys = [{kind: n} for kind in ("debounce_key", "dedupe_key") for n in range(40)] * 2
        for _ in range(5):
            random.Random(seed).shuffle(keys)
            live.send_batch(Message(seed, **key) for key in keys)

    in_threads(send, range(4))
    assert Job.objects.count() == 80


@pytest.mark.slow
def test_racing_senders_and_workers_miss_no_last_edit_and_overlap_no_runs(start, journal):
    search, edits = get_queue("search"), count()
    docs = [Group.objects.create(name=f"new {n}").pk for n in range(6)]
    for _ in range(2):
        start("search")

    def message(doc, edit, rng):
        # Half of the documents also share a concurrency key, and two in three have a tenant.
        keys = {"concurrency_key": "customer" if doc % 2 else None, "tenant": doc % 3 or None}
        if doc == min(each for each in docs if each % 2 == 0):
            keys["concurrency_key"] = rng.choice([None, "a", "b"])
        timing = {"delay": rng.choice([0, "10ms"]), "max_delay": "50ms", "max_attempts": None}
        return Message({"doc": doc, "edit": edit}, debounce_key=doc, **keys, **timing)

    def edit(chosen, rng):
        with transaction.atomic():
            # The send comes before the write, so only its lock makes the run see that write.
            names = {doc: f"edit {next(edits)}" for doc in chosen}
            sent = search.send_batch(message(doc, name, rng) for doc, name in names.items())
            for doc in sorted(names):
                Group.objects.filter(pk=doc).update(name=names[doc])
        return sent

    def race(seed):
        rng = random.Random(seed)
        while len(journal.find("end")) < 150:
            doc = rng.choice(docs)
            if rng.random() < 0.1:
                with suppress(InvalidArgument):  # It has finished already.
                    search.cancel(id := edit([doc], rng)[0].id)
                    search.requeue(id)
            edit({doc, *rng.sample(docs, rng.choice([0, 0, 3]))}, rng)

    in_threads(race, range(3))
    wait_until(lambda: not Job.objects.filter(completed_at=None).exists())
    for doc in docs:
        events = [entry for entry in journal.entries() if entry.doc == doc]
        assert [entry.event for entry in events] == ["start", "end"] * (len(events) // 2)
        last = Group.objects.get(pk=doc).name
        assert journal.find("end", doc=doc, succeeds=True, seen=last, edit=last)
    shared = [entry.event for entry in journal.entries() if entry.doc % 2]
    assert shared == ["start", "end"] * (len(shared) // 2)
    assert AuditEntry.objects.filter(action="debounce").exists()
