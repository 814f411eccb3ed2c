"""Tenants take turns."""

from collections import Counter

import pytest
from django.db import connection

from django_plaxqueue import Message, create_primitive, get_queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import Job, Turn
from django_plaxqueue.store.jobs import admission, due
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from django_plaxqueue.store.jobs.claimed import AT
from tests.client.helpers import bodies, fill, ids, pass_time, sql


def tenants(jobs):
    return "".join(job.tenant or "-" for job in jobs)


def one_by_one(queue, count):
    return [job for _ in range(count) for job in queue.take()]


CONSUMERS = {
    "take": one_by_one,
    "take at once": lambda queue, count: queue.take(count),
    "receive": lambda queue, count: [job for _ in range(count // 2) for job in queue.receive(2)],
    "process": lambda queue, count: [job for _ in range(count // 4) for job in queue.process(list, max=4)],
}


@pytest.mark.parametrize("consume", CONSUMERS.values(), ids=CONSUMERS)
def test_every_consumer_goes_round_the_tenants_and_keeps_each_ones_order(queue, consume):
    for tenant, count in {"c": 50, "a": 3, "b": 6}.items():
        fill(queue, count, tenant=tenant)
    jobs = consume(queue, 20)
    assert tenants(jobs) == "cab" * 3 + "cb" * 3 + "c" * 5
    assert [job.body for job in jobs if job.tenant == "c"] == list(range(11))


def test_a_newcomer_goes_before_the_tenants_that_are_being_served(queue):
    for tenant in "abcdefgh":
        fill(queue, 5, tenant=tenant)
    assert tenants(one_by_one(queue, 10)) == "abcdefghab"
    fill(queue, 2, tenant="z")
    assert tenants(one_by_one(queue, 10)) == "zcdefghabz"


def test_sending_more_gains_no_turns(queue):
    fill(queue, 20, tenant="a")
    fill(queue, 20, tenant="b")
    jobs = []
    for _ in range(12):
        queue.send("more", tenant="b")
        jobs += queue.take()
    assert tenants(jobs) == "ab" * 6


def test_a_tenant_that_has_one_job_at_a_time_is_no_newcomer(queue):
    fill(queue, 20, tenant="a")
    queue.send(0, tenant="b")
    jobs = []
    for _ in range(10):
        [job] = queue.take()
        if job.tenant == "b":
            queue.send("next", tenant="b")
        jobs.append(job)
    assert tenants(jobs) == "ab" * 5


def test_priority_comes_before_turns(queue):
    for tenant, priority in [("a", 0), ("b", 0), ("a", 5), (None, 3), ("c", -1), (None, 9), (None, -7)]:
        fill(queue, 2, tenant=tenant, priority=priority)
    assert tenants(queue.take(100)) == "--aa--ababcc--"


def test_jobs_with_no_tenant_wait_for_no_later_job_and_for_one_round_of_earlier_ones(queue):
    fill(queue, 3)
    fill(queue, 20, tenant="a")
    fill(queue, 3)
    assert tenants(one_by_one(queue, 12)) in ("---a-a-a-aaa", "----a-a-aaaa")
    queue.take(100)
    assert queue.take() == []
    assert not Turn.objects.exists()


def test_tenants_go_on_beside_a_later_flood_with_no_tenant(queue):
    fill(queue, 10, tenant="a")
    fill(queue, 100)
    assert Counter(tenants(queue.take(20))) == {"a": 10, "-": 10}


@pytest.mark.parametrize("settle", [lambda job: job.retry(delay="1m"), lambda job: job.snooze("1m"), id])
def test_jobs_that_come_back_take_turns_again(queue, settle):
    fill(queue, 6, tenant="a")
    for job in queue.receive(6):
        settle(job)
    assert queue.receive() == []
    pass_time(61)
    fill(queue, 2, tenant="b")
    assert tenants(queue.take(8)) in ("ababaaaa", "babaaaaa")


def test_a_job_that_runs_out_of_attempts_leaves_its_line_and_a_requeue_puts_it_back(queue):
    fill(queue, 3, tenant="a", max_attempts=1)
    for job in queue.receive(3):
        job.retry()
    assert queue.receive() == []
    assert queue.select("dead", tenant="b").requeue() == 0
    assert queue.select("dead", tenant="a").requeue() == 3
    fill(queue, 2, tenant="b")
    assert tenants(queue.take(5)) == "ababa"


def test_a_delayed_job_holds_up_nothing_and_wakes_a_worker_on_time(queue):
    queue.send("later", tenant="a", delay="1h")
    assert round(claim(queue._address(), Request(1, 30)).next_turn, -2) == 3600
    [each] = due.next_work("default")
    assert (each.tasks, round(each.wait, -2)) == (False, 3600)
    queue.send("now", tenant="a")
    assert bodies(queue.take(5)) == ["now"]
    assert queue.take() == []
    pass_time(3600)
    assert bodies(queue.take(5)) == ["later"]


def test_a_key_has_one_holder_while_that_waits_for_its_tenants_turn(queue):
    queue.hold(tenant="a")
    queue.send("first", tenant="a", concurrency_key="k")
    assert queue.receive() == []
    queue.send("second", tenant="b", concurrency_key="k")
    queue.send("third", concurrency_key="k")
    assert queue.receive() == []
    queue.release(tenant="a")
    assert [bodies(queue.take(5)) for _ in range(4)] == [["first"], ["second"], ["third"], []]


def test_one_tenants_many_keys_keep_no_other_tenants_key_waiting(live):
    live.send_batch(Message(n, tenant="a", concurrency_key=n) for n in range(4000))
    live.send("quiet", tenant="b", concurrency_key="own")
    live.send_batch(Message(n, tenant="a", concurrency_key=-n) for n in range(1, 1500))
    found = claim(live._address(), Request(2, 30, admit_rounds=1))
    assert sorted(row[AT["tenant"]] for row in found.rows) == ["a", "b"]
    assert not admission.admit(live._address())
    assert len(live.take(6000)) == 5498


def test_expired_and_debounced_jobs_of_tenants(queue):
    old = queue.send("old", tenant="a", expires="1m").id
    for edit in (1, 2):
        queue.send(edit, tenant="a", debounce_key="doc", delay="2m")
    pass_time(61)
    sql("UPDATE plaxqueue_job SET expires_at = now() WHERE id = %s", old)
    assert queue.take(5) == []
    assert queue.get(old).error_type == "expired"
    pass_time(61)
    assert bodies(queue.take(5)) == [2]


def test_cancelled_and_discarded_jobs_leave_no_turn_behind(queue):
    first, second = fill(queue, 2, tenant="a")
    queue.cancel(first)
    queue.discard(second)
    assert queue.take() == []
    assert due.next_work("default") == []


def test_tasks_and_plain_jobs_have_turns_of_their_own(queue):
    fill(queue, 2, tenant="a")
    queue.send_rows([{"body": "{}", "task": "shop.ship", "tenant": "a"}])
    assert len(queue.take(5)) == 2
    assert len(claim(queue._address(), Request(5, 30, tasks=True)).rows) == 1


def test_a_job_at_risk_ends_the_batch_and_keeps_its_turn(queue):
    fill(queue, 5, tenant="a")
    fill(queue, 5, tenant="b", max_attempts=1)
    found = claim(queue._address(), Request(10, 30, free=1))
    assert ([row[AT["tenant"]] for row in found.rows], found.blocker) == (["a"], Blocker.NO_ROOM)
    assert tenants(queue.take(2)) == "ba"


def test_snapshots_restores_and_forks_keep_the_turns(db):
    primitive = create_primitive("shop")
    queue = primitive.queue("hooks")
    fill(queue, 4, tenant="a")
    queue.receive(3)
    fill(queue, 2, tenant="b")
    primitive.snapshot("before")
    fork = primitive.fork("copy")
    primitive.restore("before")
    for each in (queue, fork.queue("hooks")):
        assert tenants(each.take(9)) == "ababaa"
    queue.configure(tenant="*", rate="5/1m")
    fill(queue, 2, tenant="a")
    queue.take()
    for each in (primitive, fork):
        each.delete()
    for table in ("turn", "tenant_state", "tenant_rate"):
        assert sql(f"SELECT count(*) FROM plaxqueue_{table}") == [(0,)]


def test_an_archived_job_is_replayed_for_its_tenant(queue):
    queue.send("job", tenant=7)
    queue.receive()[0].archive()
    queue.hold(tenant=7)
    queue.replay_archived(queue.archived()[0].id)
    assert queue.take() == []
    queue.release(tenant="7")
    assert tenants(queue.take()) == "7"


@pytest.mark.parametrize("tenant", ["*", "", "x" * 201, 1.5])
def test_a_bad_tenant_is_refused_before_any_sql(tenant):
    queue = get_queue("emails")
    for call in (lambda **given: queue.send(1, **given), queue.hold, queue.release):
        with pytest.raises(InvalidArgument, match="tenant"):
            call(tenant=tenant)


def test_any_text_is_a_tenant(queue):
    names = ['a"b', "a,b", "{}", "NULL", "a\\", " a", "é'%s"]
    queue.configure(tenant="*", rate="5/1m")
    queue.send_batch(Message(0, tenant=name) for name in names)
    assert [job.tenant for job in queue.take(9)] == names


def test_sends_of_one_tenant_wait_for_no_open_transaction(live, session):
    fill(live, 2, tenant="a")
    sender, taker = session().begin(), session().begin()
    sender.run(live.send, "slow", tenant="a")
    taker.run(live.take)
    sql("SET lock_timeout = '2s'")
    live.send("quick", tenant="a")
    assert bodies(live.take(5)) == [1, "quick"]
    assert live.take() == live.take() == []
    sender.commit()
    taker.rollback()
    assert bodies(live.take(5)) == [0, "slow"]
    connection.close()


def test_an_open_take_neither_hides_its_tenant_nor_keeps_it_first(live, session):
    fill(live, 10, tenant="a")
    fill(live, 10, tenant="b")
    assert tenants(live.take(2)) == "ab"
    other = session().begin()
    assert tenants(other.run(live.take)) == "a"
    assert tenants(one_by_one(live, 6)) == "ababab"
    other.commit()
    assert len(live.take(20)) == 11
    assert live.take() == []
    assert not Turn.objects.exists()


def test_racing_senders_and_consumers_leave_no_job_behind(live, session):
    def send(start):
        return [live.send(n, tenant=n % 3).id for n in range(start, start + 150)]

    def take():
        taken = []
        while not all(each.done() for each in senders):
            taken += ids(live.take(3))
        return taken

    senders = [session().start(send, start) for start in (0, 150)]
    takers = [session().start(take) for _ in range(3)]
    taken = [id for each in takers for id in each.result(60)] + ids(live.take(1000))
    assert sorted(taken) == sorted(id for each in senders for id in each.result())
    assert not Job.objects.filter(status="ready").exists()
