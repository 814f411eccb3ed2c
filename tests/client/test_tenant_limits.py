"""A tenant's limits and holds."""

from collections import Counter

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, transaction

from django_plaxqueue import conf
from django_plaxqueue.models import AuditEntry, TenantRate
from django_plaxqueue.store.jobs import due, tenant_usage
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Blocker, Request
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.testing import advance
from tests.client.helpers import fill, in_loop, sql


def shares(jobs):
    return Counter(job.tenant for job in jobs)


def fill_each(queue, tenants, count=20):
    for tenant in tenants:
        fill(queue, count, tenant=tenant)


def test_own_limits_go_over_those_of_each_tenant_and_those_over_the_settings(queue, settings):
    settings.PLAXQUEUE = {"QUEUES": {"emails": {"tenants": {"max_in_flight": 1, "rate": "9/1m"}}}}
    queue.configure(tenant="*", max_in_flight=2)
    queue.configure(tenant="big", max_in_flight=5, rate=None)
    seen = [queue.settings(tenant=tenant) for tenant in (None, "*", "any", "big")]
    assert [(each.max_in_flight, each.rate) for each in seen] == [
        (None, None),
        (2, "9/1m"),
        (2, "9/1m"),
        (5, None),
    ]
    fill_each(queue, ["any", "big"])
    assert shares(queue.receive(10)) == {"any": 2, "big": 5}
    queue.configure(tenant="big", reset=True)
    queue.configure(tenant="*", reset=True)
    assert queue.settings(tenant="big").max_in_flight == 1


@pytest.mark.parametrize("tenants", [5, {"rate": "fast"}, {"acme": {"rate": "1/1s"}}, {"max_in_flight": 0}])
def test_bad_defaults_are_refused(tenants):
    with pytest.raises(ImproperlyConfigured, match="QUEUES"):
        conf.parse("QUEUES", {"emails": {"tenants": tenants}})


def test_only_leased_jobs_take_a_tenants_places(queue):
    queue.configure(tenant="*", max_in_flight=2)
    fill(queue, 5, tenant="a", delay="1h", priority=9)
    fill(queue, 9, tenant="a")
    fill(queue, 1, tenant="a", priority=1)
    first, second = queue.receive(10)
    assert queue.receive() == []
    first.retry(delay="1h")
    second.ack()
    assert len(queue.receive(10)) == 2
    advance("31s")
    assert [job.attempts for job in queue.receive(10)] == [2, 2]


def test_a_take_returns_no_more_than_a_tenants_places(queue):
    queue.configure(tenant="a", max_in_flight=2)
    for priority in range(3):
        queue.send(0, tenant="a", priority=priority)
    assert [len(queue.take(9)) for _ in range(2)] == [2, 1]


def test_tenants_at_their_limit_hold_up_nobody(queue):
    queue.configure(tenant="*", max_in_flight=1)
    fill_each(queue, range(30), 2)
    assert len([job for _ in range(4) for job in queue.receive(10)]) == 30
    fill(queue, 3, tenant="low", priority=-1)
    fill(queue, 3)
    assert shares(queue.receive(10)) == {None: 3, "low": 1}


def test_a_rate_counts_each_delivery_of_each_tenant(queue):
    queue.configure(tenant="*", rate="3/1m")
    fill_each(queue, "ab")
    for _ in range(3):
        for job in queue.receive(2):
            job.retry(delay=0)
    assert queue.receive() == []
    assert [each.wait > 25 for each in due.next_work("default")] == [True]
    advance("58s")
    assert queue.take() == []
    advance("2s")
    assert shares(queue.take(50)) == {"a": 3, "b": 3}


def test_a_wait_ends_when_a_tenants_rate_has_room(live):
    live.configure(tenant="a", rate="1/300ms")
    fill(live, 2, tenant="a")
    [first] = live.take()
    [second] = live.take(wait="10s")
    assert 0.3 <= (live.get(second.id).started_at - live.get(first.id).started_at).total_seconds() < 0.9


def test_a_change_of_limits_applies_at_once(queue):
    queue.configure(tenant="*", rate="1/1h")
    fill_each(queue, "ab")
    assert [len(queue.take(9)) for _ in range(2)] == [2, 0]
    queue.configure(tenant="a", rate="3/1h")
    assert shares(queue.take(9)) == {"a": 2}
    queue.configure(tenant="*", rate="2/1h")
    assert shares(queue.take(9)) == {"b": 1}


def test_the_queues_limits_and_the_tenants_both_apply(queue):
    queue.configure(max_in_flight=5, rate="7/1m")
    queue.configure(tenant="a", max_in_flight=1)
    fill_each(queue, "abc")
    jobs = queue.receive(10)
    assert shares(jobs) == {"a": 1, "b": 2, "c": 2}
    for job in jobs[1:]:
        job.ack()
    assert shares(queue.receive(10)) == {"b": 1, "c": 1}
    assert queue.receive() == []


def test_a_hold_stops_one_tenant(queue):
    fill_each(queue, "abc", 2)
    queue.hold(tenant="a")
    queue.hold("2m", tenant="b")
    queue.hold("1s", tenant="b")
    assert [queue.settings(tenant=tenant).held for tenant in ("a", "b", "c", None)] == [
        True,
        True,
        False,
        False,
    ]
    assert shares(queue.take(9)) == {"c": 2}
    advance("119s")
    fill(queue, 1, tenant="a", priority=3)
    assert queue.take() == []
    advance("1s")
    assert shares(queue.take(9)) == {"b": 2}
    queue.release()
    assert queue.take() == []
    queue.release(tenant="a")
    assert shares(queue.take(9)) == {"a": 3}
    entries = AuditEntry.objects.filter(action__contains="hold").order_by("id")
    assert [entry.detail["tenant"] for entry in entries] == list("abba")


@in_loop
async def test_the_twins_take_a_tenant(queue):
    await queue.aconfigure(tenant="a", rate="1/1s")
    await queue.ahold(tenant="a")
    assert (await queue.asettings(tenant="a")).held
    await queue.arelease(tenant="a")
    assert (await queue.asettings(tenant="a")).rate == "1/1s"


@pytest.mark.parametrize("limits", [{"max_in_flight": 7}, {"rate": "7/1h"}])
def test_limits_are_exact_over_racing_consumers(live, session, limits):
    live.configure(tenant="*", **limits)
    fill_each(live, "abc")
    runs = [session().start(lambda: [job for _ in range(8) for job in live.receive(2)]) for _ in range(4)]
    assert shares(job for run in runs for job in run.result(60)) == dict.fromkeys("abc", 7)


def test_a_consumer_with_an_old_snapshot_cannot_pass_a_limit(live, session):
    live.configure(tenant="a", max_in_flight=1)
    fill(live, 1, tenant="a")
    fill(live, 1, tenant="a", priority=-1)
    with pytest.raises(OperationalError, match="serialize"), transaction.atomic():  # noqa: PT012
        sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        session().run(live.receive)
        live.take(2)


def test_an_open_take_of_a_limited_tenant_holds_up_no_tenant_without_limits(live, session):
    live.configure(tenant="a", max_in_flight=5)
    fill_each(live, "ab")
    other = session().begin()
    assert shares(other.run(live.take)) == {"a": 1}
    found = claim(live._address(), Request(4, 30, lock_wait=0))
    assert [row[AT["tenant"]] for row in found.rows] == ["b"] * 4
    other.commit()


def prefetch(queue, count, free, start_within=0.5):
    found = claim(queue._address(), Request(count, 30, free=free, start_within=start_within))
    return "".join(row[AT["tenant"]] for row in found.rows), found.blocker


def test_a_tenant_near_its_rate_is_not_prefetched_and_keeps_its_turn(queue):
    queue.configure(tenant="b", rate="2/1m")
    fill_each(queue, "ab")
    assert prefetch(queue, 10, free=0) == ("a", Blocker.NO_ROOM)
    assert prefetch(queue, 10, free=2) == ("ba", Blocker.NO_ROOM)


def test_prefetched_jobs_count_against_a_rate_from_their_latest_start(queue):
    queue.configure(tenant="a", rate="50/1m")
    fill(queue, 200, tenant="a")
    # Deliveries less than a hundredth of the window apart may be stored as one, at the later time.
    assert prefetch(queue, 10, free=2, start_within=20) == ("a" * 10, None)
    advance("60s")
    assert len(queue.take(99)) == 42


def test_a_prefetch_leaves_half_of_a_tenants_places_to_others(queue):
    queue.configure(tenant="a", max_in_flight=8)
    fill(queue, 20, tenant="a")
    assert prefetch(queue, 20, free=1) == ("aaaa", Blocker.LIMITED)
    assert prefetch(queue, 20, free=9) == ("aaaa", Blocker.LIMITED)


def test_upkeep_forgets_the_deliveries_of_idle_tenants(queue):
    queue.configure(tenant="*", rate="5/1m")
    queue.configure(tenant="b", rate="5/1h")
    fill_each(queue, "ab", 1)
    queue.take(2)
    advance("3m")
    list(tenant_usage.forget("default"))
    assert [rate.tenant for rate in TenantRate.objects.all()] == ["b"]
