"""Tenants under real workers, and under drain()."""

from collections import Counter
from itertools import accumulate

import pytest

from django_plaxqueue import drain, get_queue, handler, job_options
from django_plaxqueue.models import Job
from tests.worker.harness import Fleet
from tests.worker.jobs import reaches, send, send_many


def test_a_quiet_tenant_passes_a_flood_that_has_the_whole_worker(fleet, journal):
    send_many("sync", 500, "wait", tenant="flood")
    fleet.start("--concurrency", 3)
    journal.wait_for("waiting", 3)
    quiet = send("sync", tenant="quiet")
    journal.open()
    reaches("done", quiet)
    assert [entry.id for entry in journal.find("start")].index(quiet) < 10


def test_a_worker_gives_equal_shares(fleet, journal):
    tenant_of = {id: tenant for tenant in "abc" for id in send_many("sync", 400, tenant=tenant)}
    fleet.burst("--concurrency", 1)
    first = Counter(tenant_of[entry.id] for entry in journal.find("start")[:600])
    assert all(abs(first[tenant] - 200) <= 40 for tenant in "abc")
    assert Job.objects.filter(status="done").count() == 1200


@pytest.mark.slow
def test_limits_hold_across_workers_whose_prefetch_a_flood_keeps_full(fleet, journal):
    queue = get_queue("sync")
    queue.configure(tenant="narrow", max_in_flight=2)
    queue.configure(tenant="metered", rate="5/300ms")
    for _ in range(2):
        fleet.start()
    journal.wait_for("polled", 2)
    queue.hold()
    flood = send_many("sync", 40_000, ["sleep", 0.002], tenant="flood")
    narrow = send_many("sync", 20, ["sleep", 0.01], tenant="narrow")
    metered = send_many("sync", 15, tenant="metered")
    queue.release()
    reaches("done", *narrow, *metered)

    assert Job.objects.get(id=flood[-1]).status == "ready"
    steps = {"start": 1, "end": -1}
    mine = [steps[each.event] for each in journal.entries() if each.event in steps and each.id in narrow]
    assert max(accumulate(mine)) <= 2
    claimed = sorted(Job.objects.filter(id__in=metered).values_list("started_at", flat=True))
    assert all((b - a).total_seconds() >= 0.3 for a, b in zip(claimed, claimed[5:], strict=False))


def test_what_a_job_sends_has_its_tenant_and_not_the_last_jobs(site_env, tmp_path):
    for queue in ("sync", "isolated", "atomic", "async"):
        for priority, tenant in enumerate(["a", None, "b"]):
            send(queue, tenant=tenant, priority=priority)
    with Fleet(tmp_path, site_env["DATABASE_URL"], "tests.worker.site.forwarding", env=site_env) as fleet:
        fleet.burst("--concurrency", 1)
    sent = Counter((job.body, job.tenant) for job in get_queue("onward").jobs())
    assert sent == {(tenant, tenant): 4 for tenant in ("a", None, "b")}


def test_drain_takes_turns_and_passes_tenants_on(db, no_handlers):
    seen, later = [], get_queue("later")

    @handler("hooks")
    def deliver(job):
        seen.append(job.tenant)
        later.send("inherited")
        later.send("named", tenant="other")
        with job_options(tenant=None):
            later.send("lifted")

    for tenant in "aaab":
        send("hooks", tenant=tenant)
    assert drain("hooks").done == 4
    later.send("outside")
    assert "".join(seen) == "abaa"
    assert [job.tenant for job in later.jobs()] == [*(t for own in seen for t in (own, "other", None)), None]
