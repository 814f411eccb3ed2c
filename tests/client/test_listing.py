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


def test_ready_pages_merge_parked_jobs_in_order(queue):
    options = [{}, {"concurrency_key": "a"}, {"tenant": "t"}, {"concurrency_key": "b", "tenant": "t"}]
    sent = {queue.send(n, priority=n % 3, **options[n % 4]).id: n % 3 for n in range(24)}
    pages = [queue.jobs("ready", limit=5)]
    while pages[-1].next:
        pages.append(queue.jobs("ready", limit=5, after=pages[-1].next))
    assert [job.id for page in pages for job in page] == sorted(sent, key=lambda id: -sent[id])


def test_pages_by_id_cross_long_gaps_of_other_queues_jobs(queue):
    sent = []
    for _ in range(3):
        sent += [queue.send(n).id for n in range(3)]
        load(FEW, queue="other")
    pages = [queue.jobs(limit=2)]
    while pages[-1].next:
        pages.append(queue.jobs(limit=2, after=pages[-1].next))
    assert [[job.id for job in page] for page in pages] == [sent[n : n + 2] for n in range(0, 9, 2)]
