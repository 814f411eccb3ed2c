"""Guards of speed. They count statements and buffers, never seconds."""

import tracemalloc

import pytest

from django_plaxqueue import workflow
from django_plaxqueue.store.jobs import due
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Request
from django_plaxqueue.store.jobs.claimed import AT
from django_plaxqueue.store.jobs.settle import Outcome, settle
from django_plaxqueue.store.queries.filters import NEVER
from django_plaxqueue.testing import run_due
from django_plaxqueue.workflow import call, tasks
from tests.client.helpers import sql, statements
from tests.client.test_speed import growth, load
from tests.workflows.declared import later
from tests.workflows.harness import queue

pytestmark = pytest.mark.django_db

BUFFERS = (
    "SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::int FROM pg_class WHERE relname LIKE 'plaxqueue%'"
)


@pytest.fixture(autouse=True)
def plans_of_a_worker(db):
    sql("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")


def test_a_step_is_one_statement_and_children_are_one_for_each_chunk(define):
    def counted(code):
        """Only the function's own statements: a drain adds some as time passes."""
        runs = []

        @define
        def flow():
            with statements() as seen:
                runs.append(seen)
                code()

        flow.enqueue()
        run_due("default")
        [seen] = runs
        return len(seen)

    def steps(count):
        return counted(lambda: [workflow.step(n, int) for n in range(count)])

    def children(count):
        return counted(lambda: workflow.gather("all", (call(later, n) for n in range(count))))

    steps(1)
    assert steps(21) - steps(1) == 20
    children(2)
    assert children(3 * tasks.CHUNK) - children(2) == 2


def test_enqueuing_children_takes_flat_memory(define):
    def peak(count):
        define(lambda: workflow.gather("all", (call(later, n) for n in range(count)))).enqueue()
        tracemalloc.start()
        run_due("default")
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8 * tasks.CHUNK) < 1.5 * peak(2 * tasks.CHUNK)


def test_the_end_of_a_child_costs_the_same_among_many(define):
    def buffers(count):
        define(lambda: workflow.gather("all", (call(later, n) for n in range(count)))).enqueue()
        run_due("default")
        address = queue._address()._replace(queue="later")
        rows = claim(address, Request(10, 60, tasks=True)).rows
        outcomes = [Outcome(row[AT["id"]], row[AT["token"]]) for row in rows]
        used = growth(BUFFERS, lambda: (settle(address, "ack", outcomes), queue.receive()))[0]
        sql("DELETE FROM plaxqueue_job")
        return used

    assert buffers(2000) * 1.5 > buffers(20_000)


def test_waiting_workflows_cost_a_claim_and_a_poll_nothing():
    def buffers(count):
        load(count, "default", run_at=NEVER, waiting_for="'nap'")
        sql("""INSERT INTO plaxqueue_wait_check (primitive_id, queue, job_id, due_at)
            SELECT primitive_id, queue, id, now() + interval '1 day' FROM plaxqueue_job""")
        queue.send(1)
        used, (jobs, work) = growth(BUFFERS, lambda: (queue.take(), due.next_work("default", 1)))
        assert (len(jobs), work) == (1, [])
        return used

    assert buffers(1000) * 1.5 > buffers(30_000)
