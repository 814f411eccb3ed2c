"""What a page of jobs() costs beside jobs that wait behind concurrency keys."""

import pytest

from tests.client.helpers import sql
from tests.client.test_speed import BUFFERS, FEW, MANY, fresh_table, growth, load  # noqa: F401


@pytest.mark.usefixtures("fresh_table")
@pytest.mark.parametrize(
    ("crowded", "statuses"),
    [("other", [None, "ready", "leased", "done", "dead"]), ("emails", [None, "leased", "done", "dead"])],
)
def test_a_page_reads_no_more_beside_many_parked_jobs(queue, crowded, statuses):
    def costs():
        return [growth(BUFFERS, lambda s=status: queue.jobs(s, limit=3))[0] for status in statuses]

    load(FEW, queue=crowded, concurrency_key="n % 50", parked="true")
    load(10)
    few = costs()
    load(MANY, queue=crowded, concurrency_key="n % 50", parked="true")
    sql("ANALYZE plaxqueue_job")
    assert [(a, b) for a, b in zip(few, costs(), strict=True) if b > 2 * a + 30] == []


def test_pages_by_id_cross_long_gaps_of_other_queues_jobs(queue):
    sent = []
    for _ in range(3):
        sent += [queue.send(n).id for n in range(3)]
        load(FEW, queue="other")
    pages = [queue.jobs(limit=2)]
    while pages[-1].next:
        pages.append(queue.jobs(limit=2, after=pages[-1].next))
    assert [[job.id for job in page] for page in pages] == [sent[n : n + 2] for n in range(0, 9, 2)]
