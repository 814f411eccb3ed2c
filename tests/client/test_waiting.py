"""Waiting for jobs, sync and async, and the async twins."""

import asyncio
import inspect
import queue as stdlib_queue
import threading
import time

import pytest
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.contrib.auth.models import Group
from django.db import connections, transaction

from django_plaxqueue import Message, Queue, ReceivedJob, create_primitive, get_queue
from django_plaxqueue.client import twins, waiting
from django_plaxqueue.client.selection import Selection
from django_plaxqueue.errors import Paused, ReceiptMismatch
from django_plaxqueue.signals import claim_attempted, wait_started
from django_plaxqueue.store.db import listener, threads
from tests.client.helpers import (
    PATIENCE,
    before_statement,
    bodies,
    connected,
    fill,
    in_loop,
    leased,
    sql,
)
from tests.waiting import wait_until

LISTENING = """
    SELECT pid FROM pg_stat_activity
    WHERE query LIKE 'LISTEN %' AND state = 'idle' AND datname = current_database()"""


class Pauses:
    """Counts wait_started."""

    def __init__(self):
        self.seen = stdlib_queue.SimpleQueue()

    def __call__(self, queue, **kwargs):
        self.seen.put(queue)

    def expect(self, count=1):
        return [self.seen.get(timeout=PATIENCE) for _ in range(count)]

    def settle(self):
        """Return once the waiter has stopped trying, so that only a notification or a poll can wake it."""
        self.expect(2)
        with pytest.raises(stdlib_queue.Empty):  # noqa: PT012
            while True:
                self.seen.get(timeout=1.5 * waiting.STREAM)


@pytest.fixture
def pauses():
    with connected(wait_started, receiver := Pauses()):
        yield receiver


@pytest.fixture
def no_polling(monkeypatch):
    monkeypatch.setattr(waiting, "POLL", 10 * PATIENCE)


@pytest.fixture
def event_loop_run(transactional_db):
    """asyncio.run(), as a script or an ASGI server has it: with no sync caller above."""
    yield asyncio.run
    asyncio.run(sync_to_async(connections.close_all)())


WAITS = {
    "receive": lambda queue: bodies(queue.receive(wait=None)),
    "consume": lambda queue: bodies([next(queue.consume(wait="1h"))]),
    "take": lambda queue: bodies(queue.take(wait="1h")),
    "take in a transaction": transaction.atomic(lambda queue: bodies(queue.take(wait=None))),
    "process": lambda queue: queue.process(bodies, wait=None),
}


@pytest.mark.parametrize("how", WAITS)
def test_wait_is_woken_by_a_notification(live, session, pauses, no_polling, how):
    waiter = session().start(WAITS[how], live)
    wait_until(lambda: sql(LISTENING))
    pauses.settle()
    with transaction.atomic():
        live.send("hello")
    assert waiter.result(PATIENCE) == ["hello"]


def after_hold(queue):
    queue.hold()
    queue.send("job")
    return queue.release


def after_death(queue):
    job = leased(queue)
    job.dead_letter("no")
    return lambda: queue.requeue(job.id)


def after_holder(queue):
    job = leased(queue, "holder", concurrency_key="k")
    queue.send("job", concurrency_key="k")
    return job.ack


def after_retry(queue):
    job = leased(queue)
    return lambda: job.retry(delay=0)


@pytest.mark.parametrize("prepare", [after_hold, after_death, after_holder, after_retry])
def test_whatever_makes_a_job_due_wakes_a_wait(live, session, pauses, no_polling, prepare):
    make_due = prepare(live)
    waiter = session().start(WAITS["receive"], live)
    wait_until(lambda: sql(LISTENING))
    pauses.settle()
    make_due()
    assert waiter.result(PATIENCE) == ["job"]


def test_restore_wakes_a_wait(session, pauses, no_polling):
    primitive = create_primitive("jobs")
    queue = primitive.queue("emails")
    queue.send("job")
    primitive.snapshot("before")
    queue.take()
    waiter = session().start(WAITS["receive"], queue)
    wait_until(lambda: sql(LISTENING))
    pauses.settle()
    primitive.restore("before")
    assert waiter.result(PATIENCE) == ["job"]


def test_listener_comes_back_after_its_connection_is_terminated(live, session, pauses, no_polling):
    waiter = session().start(WAITS["receive"], live)
    wait_until(lambda: sql(LISTENING))
    pauses.settle()
    assert sql(f"SELECT pg_terminate_backend(pid, 5000) FROM ({LISTENING}) AS listening")
    live.send("job")
    assert waiter.result(PATIENCE) == ["job"]


def test_without_notify_a_wait_polls_and_nothing_listens(live, session, pauses, settings, monkeypatch):
    settings.PLAXQUEUE = {"NOTIFY": False}
    monkeypatch.setattr(waiting, "POLL", 0.05)
    monkeypatch.setattr(listener, "LINGER", 0)
    wait_until(lambda: not sql(LISTENING))
    waiter = session().start(WAITS["receive"], live)
    assert pauses.expect(3) == ["emails"] * 3
    assert sql(LISTENING) == []
    live.send("job")
    assert waiter.result(PATIENCE) == ["job"]


@pytest.mark.parametrize("notify", [True, False])
def test_notification_follows_the_commit_and_holds_no_body(session, settings, notify):
    def heard():
        sql("NOTIFY plaxqueue, 'end'")
        payloads = []
        for notification in raw.notifies(timeout=PATIENCE):
            if notification.payload == "end":
                return payloads
            payloads.append(notification.payload)
        raise AssertionError("The last notification never came.")

    settings.PLAXQUEUE = {"NOTIFY": notify}
    ear, sender = session(), session()
    ear.run(sql, "LISTEN plaxqueue")
    raw = ear.run(lambda: connections["default"].connection)
    queue = get_queue(f"notify-{notify}")
    sender.begin().run(queue.send, "secret")
    assert heard() == []
    sender.commit()
    assert [(queue.name in text, "secret" in text) for text in heard()] == [(True, False)] * notify


def test_wait_ends_empty_and_no_sooner_than_asked(queue):
    start = time.monotonic()
    assert (queue.receive(wait="50ms"), queue.take(wait="50ms"), queue.process(len, wait="50ms")) == (
        [],
        [],
        None,
    )
    assert time.monotonic() - start >= 0.15


def test_no_wait_does_not_start_one(queue, pauses):
    assert (queue.receive(), pauses.seen.empty()) == ([], True)


def test_wait_finds_a_delayed_job_by_polling(queue, monkeypatch):
    monkeypatch.setattr(waiting, "POLL", 0.05)
    queue.send("job", delay="150ms")
    assert bodies(queue.receive(wait=None)) == ["job"]


@pytest.mark.parametrize("limit", [{"rate": "1/200ms"}, {"max_in_flight": 1}], ids=str)
def test_wait_on_a_limited_queue_ends_when_there_is_room(live, session, pauses, no_polling, limit):
    live.configure(**limit)
    fill(live, 2)
    [first] = live.receive()
    waiter = session().start(WAITS["receive"], live)
    if "max_in_flight" in limit:
        pauses.expect(4)
    first.ack()
    assert waiter.result(PATIENCE) == [1]


def test_stop_ends_a_consume_that_is_waiting(live, session, pauses, no_polling):
    stop = threading.Event()
    consumer = session().start(lambda: list(live.consume(wait=None, stop=stop)))
    pauses.expect(2)
    stop.set()
    assert consumer.result(PATIENCE) == []


def test_pause_ends_a_wait(db):
    primitive = create_primitive("jobs")
    with connected(wait_started, lambda **kwargs: primitive.pause()), pytest.raises(Paused):
        primitive.queue("emails").receive(wait=None)


@pytest.mark.parametrize("client", [Queue, ReceivedJob, Selection])
def test_every_method_that_queries_has_a_twin(client):
    methods = {name: each for name, each in inspect.getmembers(client, inspect.isfunction) if name[0] != "_"}
    twin_names = {f"a{name}" for name in methods} & set(methods)
    assert set(methods) - twin_names - {name[1:] for name in twin_names} <= {"to_row", "send_rows"}
    for name in twin_names:
        twin, original = methods[name], methods[name[1:]]
        assert inspect.iscoroutinefunction(twin) or name == "aconsume"
        assert [(each.name, each.default) for each in inspect.signature(twin).parameters.values()] == [
            (each.name, each.default) for each in inspect.signature(original).parameters.values()
        ]


@in_loop
async def test_twins_join_the_callers_transaction(queue):
    sent = await queue.asend(0)
    await queue.asend_batch(Message(n) for n in range(1, 5))
    first, second = await queue.areceive(2)
    await first.aheartbeat("1m")
    await first.adead_letter("no")
    await queue.aarchive(second.receipt)
    with pytest.raises(ReceiptMismatch):
        await second.aack()
    assert bodies(await queue.atake()) == [2]
    assert await queue.aprocess(bodies) == [3]
    await queue.arequeue(sent.id)
    assert await queue.acount() == (2, 0)
    assert await sync_to_async(transaction.get_autocommit)() is False


@in_loop
async def test_aprocess_rolls_back_an_async_function(queue):
    async def fail(jobs):
        await Group.objects.acreate(name="undone")
        raise KeyError

    sent = await queue.asend(1)
    with pytest.raises(KeyError):
        await queue.aprocess(fail)
    assert ((await queue.aget(sent.id)).attempts, await Group.objects.acount()) == (1, 0)


@in_loop
async def test_aconsume_gives_back_the_rest_when_stop_is_set(queue):
    await queue.asend_batch(Message(n) for n in range(4))
    stop = asyncio.Event()
    async for job in queue.aconsume(max=4, stop=stop):
        await job.aack()
        if job.body == 1:
            stop.set()
    assert [(job.body, job.attempts) for job in await queue.areceive(10)] == [(2, 1), (3, 1)]


@pytest.mark.parametrize("ticks", range(4))
def test_aconsume_gives_back_after_a_break_even_as_the_loop_ends(live, event_loop_run, ticks):
    async def main():
        async for job in live.aconsume(max=3):
            await job.aack()
            break
        for _ in range(ticks):
            await asyncio.sleep(0)

    fill(live, 3)
    event_loop_run(main())
    assert [job.attempts for job in wait_until(lambda: live.receive(10))] == [1, 1]


def cancel_from_thread(task):
    """Cancel a task while its thread is in the middle of a call, and let the cancellation land."""
    landed, loop = threading.Event(), task.get_loop()
    loop.call_soon_threadsafe(lambda: (task.cancel(), loop.call_later(0.01, landed.set)))
    assert landed.wait(PATIENCE)


@pytest.mark.parametrize("cancellations", [1, 2])
def test_cancelled_areceive_gives_back_what_its_claim_found(live, event_loop_run, cancellations):
    async def main():
        task = asyncio.create_task(live.areceive(2, wait=None))
        cancel = lambda **kwargs: [cancel_from_thread(task) for _ in range(cancellations)]  # noqa: E731
        with connected(claim_attempted, cancel), pytest.raises(asyncio.CancelledError):
            await task

    fill(live, 2)
    event_loop_run(main())
    assert [job.attempts for job in wait_until(lambda: live.receive(10))] == [1, 1]


@in_loop
async def test_aconsume_cancelled_while_it_checks_a_lease_gives_that_job_back(queue):
    await queue.asend_batch(Message(n) for n in range(3))
    jobs = queue.aconsume(max=3)
    await anext(jobs)
    trap = before_statement(1, lambda: cancel_from_thread(task))
    await sync_to_async(trap.__enter__)()
    task = asyncio.ensure_future(anext(jobs))
    with pytest.raises(asyncio.CancelledError):
        await task
    await sync_to_async(trap.__exit__)(None, None, None)
    assert [(job.body, job.attempts) for job in await queue.areceive(10)] == [(1, 1), (2, 1)]


def test_async_waits_hold_no_connection(live, session, event_loop_run, no_polling):
    waiters, observer = 100, session()
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"

    async def request():
        # As Django's ASGI handler does. It gives each request that asks for one its own thread.
        async with ThreadSensitiveContext():
            return bodies(await live.areceive(wait=None))

    async def main():
        waiting_tasks = asyncio.Semaphore(0)

        async def count(**kwargs):
            waiting_tasks.release()

        with connected(wait_started, count):
            requests = asyncio.gather(*(request() for _ in range(waiters)))
            for _ in range(waiters):
                await waiting_tasks.acquire()
        held = observer.run(sql, others)[0][0]
        observer.run(fill, live, waiters)
        return held, await asyncio.wait_for(requests, PATIENCE)

    before = observer.run(sql, others)[0][0]
    held, received = event_loop_run(main())
    # The shared threads and the listener.
    assert held - before <= threads.SHARED_THREADS + 1
    assert sorted(received) == [[n] for n in range(waiters)]


@in_loop
async def test_next_in_line_takes_over_from_a_cancelled_wait(queue, monkeypatch):
    monkeypatch.setattr(waiting, "POLL", 0.05)
    first, second = (asyncio.create_task(queue.areceive(wait=None)) for _ in range(2))
    assert await queue.areceive(wait="50ms") == []
    first.cancel()
    await asyncio.wait([first])
    await queue.asend("job")
    assert bodies(await asyncio.wait_for(second, PATIENCE)) == ["job"]


def test_slow_aprocess_does_not_hold_up_other_waits(live, event_loop_run):
    async def main():
        started, finish = asyncio.Event(), asyncio.Event()

        async def slow(jobs):
            started.set()
            await finish.wait()

        async with ThreadSensitiveContext():
            await twins.shared(lambda: live.send("slow"))
            processing = asyncio.create_task(live.aprocess(slow, wait=None))
            await started.wait()
            await twins.shared(lambda: live.send("quick", delay="100ms"))
            try:
                return await asyncio.wait_for(live.areceive(wait=None), PATIENCE)
            finally:
                finish.set()
                await processing

    assert bodies(event_loop_run(main())) == ["quick"]
