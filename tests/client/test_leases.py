"""What a worker needs of the store: renewals by token, revoked leases, interruptions and bounded claims."""

import logging

import pytest

from django_plaxqueue import Message, audit_entries, get_primitive
from django_plaxqueue.errors import ReceiptMismatch
from django_plaxqueue.models import KeyCheck, RevokedLease, Sample
from django_plaxqueue.signals import claim_attempted
from django_plaxqueue.store import site_code
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.store.jobs.settle import KEEP_RUN_AT, Outcome, settle
from django_plaxqueue.values.records import WORKER_DIED
from tests.client.helpers import bodies, connected, fill, ids, leased, pass_time, sql


def run_one(queue):
    """Claim a job as a worker does, and return its id and token."""
    [row] = claim(queue._address(), Request(1, 30, worker="w/1")).rows
    return row[AT["id"]], row[AT["token"]]


def renew(*held):
    return leases.renew_claims("default", held, held)


AFTER_CANCEL = {
    "nothing": lambda queue, id: None,
    "requeue": lambda queue, id: queue.requeue(id),
    "discard": lambda queue, id: queue.discard(id),
    "purge": lambda queue, id: queue.purge("dead"),
}


@pytest.mark.parametrize("then", AFTER_CANCEL)
@pytest.mark.parametrize("end", ["settle", "lease", "recovery"])
def test_cancelled_run_keeps_its_key_until_it_ends(queue, then, end):
    fill(queue, 2, concurrency_key="k")
    run = run_one(queue)
    queue.cancel(run[0])
    AFTER_CANCEL[then](queue, run[0])
    for _ in range(3):
        assert renew(run) == ({run}, {run})
        pass_time(20)
        assert queue.receive(10) == []
    if end == "settle":
        assert settle(queue._address(), "ack", [Outcome(*run)]) == set()
    elif end == "lease":
        pass_time(11)
    else:
        leases.free_keys("default", [run])
    assert bodies(queue.receive(10)) == [1]


@pytest.mark.parametrize("snapshot", ["before", "during"])
@pytest.mark.parametrize("end", ["settle", "lease"])
def test_workers_run_keeps_its_key_across_a_restore(queue, snapshot, end):
    fill(queue, 2, concurrency_key="k")
    get_primitive().snapshot("before")
    run = run_one(queue)
    get_primitive().snapshot("during")
    for _ in range(2):
        get_primitive().restore(snapshot)
        assert (queue.receive(10), leases.renew_claims("default", [run], [])) == ([], (set(), {run}))
    if end == "settle":
        settle(queue._address(), "ack", [Outcome(*run)])
    else:
        pass_time(31)
    assert bodies(queue.receive(10)) == [0]


def test_restored_holder_that_was_retried_stays_first_behind_a_revoked_lease(queue):
    fill(queue, 2, concurrency_key="k")
    queue.receive()[0].retry(0)
    run = run_one(queue)
    get_primitive().snapshot("during")
    get_primitive().restore("during")
    leases.free_keys("default", [run])
    assert bodies(queue.receive(10)) == [0]


def test_refused_settle_does_not_wait_for_a_cancel_that_forgets_its_lease(live, session):
    late = leased(live)
    live.cancel(late.id)
    pass_time(31)
    session().begin().run(live.cancel, live.send("another").id)
    with pytest.raises(ReceiptMismatch):
        session().run(late.ack)


def test_only_the_cancelled_runs_own_receipt_frees_its_key(queue):
    fill(queue, 2, concurrency_key="k")
    [job] = queue.receive()
    queue.cancel(job.id)
    for receipt, following in [(f"{job.id}.{'0' * 32}", []), (job.receipt, [1])]:
        with pytest.raises(ReceiptMismatch):
            queue.ack(receipt)
        assert bodies(queue.receive()) == following


def test_revoked_leases_that_ran_out_are_forgotten(queue):
    for _ in range(3):
        pass_time(31)
        queue.cancel(leased(queue).id)
    assert RevokedLease.objects.count() == 1


def test_renewal_goes_by_token(queue):
    queue.send("job")
    first = run_one(queue)
    settle(queue._address(), "snooze", [Outcome(*first, delay=0)])
    second = run_one(queue)
    pass_time(20)
    assert leases.renew_claims("default", [first, second], [first]) == (set(), {first})
    assert renew(second) == ({second}, set())
    pass_time(20)
    assert settle(queue._address(), "ack", [Outcome(*second)]) == {second[0]}
    assert renew(second) == (set(), set())


@pytest.mark.parametrize("how", ["cancelled", "expired"])
def test_lease_is_lost_although_a_later_attempt_is_done(queue, how):
    queue.send("job")
    run = run_one(queue)
    if how == "cancelled":
        queue.cancel(run[0])
        queue.requeue(run[0])
    else:
        pass_time(31)
    queue.receive()[0].ack()
    assert leases.renew_claims("default", [run], []) == (set(), {run})


@pytest.mark.parametrize(("error_type", "outcome"), [(WORKER_DIED, "lost"), ("OperationalError", "retry")])
def test_interrupt_gives_the_attempt_back_and_keeps_the_error(queue, error_type, outcome):
    first, _ = fill(queue, 2, max_attempts=1)
    failure = {"error": "why", "error_type": error_type}
    settle(queue._address(), "interrupt", [Outcome(*run_one(queue), delay=KEEP_RUN_AT, **failure)])
    job = queue.get(first)
    assert (job.status, job.attempts, job.last_error, job.error_type) == ("ready", 0, "why", error_type)
    assert [(each["attempt"], each["charged"]) for each in job.errors] == [(1, False)]
    assert list(Sample.objects.values_list("outcome", flat=True)) == [outcome]
    assert [entry.job_ids for entry in audit_entries(action="interrupt")] == [[first]]
    settle(queue._address(), "interrupt", [Outcome(*run_one(queue), delay=60, **failure)])
    assert bodies(queue.take(2)) == [1]
    pass_time(60)
    assert ids(queue.take(2)) == [first]


@pytest.mark.parametrize(("room", "claimed"), [({"free": 0}, 0), ({"free": 2}, 2), ({"at_risk": 1}, 1)])
def test_batch_ends_before_a_last_attempt_that_has_no_room(queue, room, claimed):
    fill(queue, 3, max_attempts=1)
    found = claim(queue._address(), Request(3, 30, **room))
    assert (len(found.rows), found.blocker) == (claimed, Blocker.NO_ROOM)


def test_one_round_of_admission_is_bounded_and_says_that_more_is_left(queue):
    queue.send("busy", concurrency_key="busy")
    columns = "primitive_id, queue, concurrency_key, priority, due_at"
    sql(f"""
        INSERT INTO plaxqueue_key_check ({columns})
        SELECT {columns} FROM plaxqueue_key_check, generate_series(1, 25000)""")
    queue.send("quiet", concurrency_key="quiet")
    rounds = [claim(queue._address(), Request(10, 30, admit_rounds=1)) for _ in range(4)]
    assert [each.blocker for each in rounds[:2]] == [Blocker.ADMITTING] * 2
    assert ([len(each.rows) for each in rounds], rounds[-1].blocker) == ([1, 0, 0, 1], None)
    assert not KeyCheck.objects.exists()


def test_one_round_reclaims_one_batch(queue):
    queue.send_batch([Message(0, max_attempts=2)] * 1001)
    for _ in range(2):
        claim(queue._address(), Request(1000, 30))
    pass_time(31)
    found = [claim(queue._address(), Request(1, 30, admit_rounds=1)) for _ in range(2)]
    assert [each.blocker for each in found] == [Blocker.ADMITTING, None]


def test_site_code_goes_through_the_runner(queue, deaths, caplog, django_assert_num_queries):
    later, claims, error = [], [], ValueError("no")
    token = site_code.runner.set(later.append)
    try:
        with connected(claim_attempted, lambda count, **kwargs: claims.append(count)):
            job = leased(queue)
            job.dead_letter(error)
            assert (claims, deaths, caplog.records) == ([], [], [])
            with django_assert_num_queries(0):
                for function in later:
                    function()
    finally:
        site_code.runner.reset(token)
    assert (claims, ids(deaths)) == ([1], [job.id])
    assert [(each.levelno, each.exc_info[1]) for each in caplog.records] == [(logging.ERROR, error)]


def test_pinned_job_can_be_read_and_extended(queue):
    job = leased(queue)
    [(place,)] = sql("SELECT ctid::text FROM plaxqueue_job")
    assert leases.pin(queue._address(), [place], [Outcome(job.id, job._row[AT["token"]])]) == {job.id}
    job.heartbeat()
    assert queue.get(job.id).lease_until > job.data.lease_until
    assert ids(queue.jobs("leased")) == [job.id]
