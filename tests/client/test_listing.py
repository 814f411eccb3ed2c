"""What a page of jobs() costs beside jobs that wait behind concurrency keys or for their tenant's turn."""

from functools import partial

import pytest

from django_plaxqueue.values.scalars import STATUSES
from tests.client.helpers import sql
from tests.client.test_speed import BUFFERS, FEW, MANY, fresh_table, growth, load  # noqa: F401


@pytest.mark.usefixtures("fresh_table")
@pytest.mark.parametrize("crowded", ["other", "emails"])
@pytest.mark.parametrize(
    "waiting", [{"concurrency_key": "n % 50"}, {"tenant": "n", "parked_for": "'tenant'"}]
)
def test_a_page_reads_no_more_beside_many_parked_jobs(queue, crowded, waiting):
    def two_pages(status):
        return queue.jobs(status, limit=3, after=queue.jobs(status, limit=3).next)

    def costs():
        return [growth(BUFFERS, partial(two_pages, status))[0] for status in (None, *STATUSES, "waiting")]

    load(FEW, queue=crowded, parked="true", **waiting)
    load(10)
    few = costs()
    load(MANY, queue=crowded, parked="true", **waiting)
    for _ in ("stale statistics", "fresh ones"):
        assert [(a, b) for a, b in zip(few, costs(), strict=True) if b > 2 * a + 30] == []
        sql("ANALYZE plaxqueue_job")


@pytest.mark.parametrize("tenant", [None, "t"])
def test_ready_pages_merge_parked_jobs_in_order(queue, tenant):
    options = [{}, {"concurrency_key": "a"}, {"tenant": "t"}, {"concurrency_key": "b", "tenant": "t"}]
    for n in range(36):
        queue.send(n, priority=n % 3, **options[n % 4])
    pages = [queue.jobs("ready", limit=5, tenant=tenant)]
    while pages[-1].next:
        pages.append(queue.jobs("ready", limit=5, after=pages[-1].next, tenant=tenant))
    wanted = [n for n in range(36) if tenant in (None, options[n % 4].get("tenant"))]
    assert [job.body for page in pages for job in page] == sorted(wanted, key=lambda n: -(n % 3))


def test_pages_by_id_cross_long_gaps_of_other_queues_jobs(queue):
    sent = []
    for _ in range(3):
        sent += [queue.send(n).id for n in range(3)]
        load(FEW, queue="other")
    pages = [queue.jobs(limit=2)]
    while pages[-1].next:
        pages.append(queue.jobs(limit=2, after=pages[-1].next))
    assert [[job.id for job in page] for page in pages] == [sent[n : n + 2] for n in range(0, 9, 2)]


@pytest.mark.usefixtures("fresh_table")
@pytest.mark.parametrize("status", [None, "ready"])
def test_a_page_of_a_tenant_reads_no_more_as_its_backlog_grows(queue, status):
    def two_pages():
        return queue.jobs(status, 3, queue.jobs(status, 3, tenant="big").next, tenant="big")

    backlog = {"tenant": "'big'", "parked": "true", "parked_for": "'tenant'", "priority": "n % 3"}
    load(FEW, **backlog)
    few, _ = growth(BUFFERS, two_pages)
    load(MANY, **backlog)
    for _ in ("stale statistics", "fresh ones"):
        assert growth(BUFFERS, two_pages)[0] <= 2 * few + 30
        sql("ANALYZE plaxqueue_job")
