"""What a claim among tenants costs, in statements and buffers."""

import pytest

from django_plaxqueue import Message
from django_plaxqueue.store.jobs import due
from django_plaxqueue.store.jobs.claim import claim
from django_plaxqueue.store.jobs.claim_request import Request
from django_plaxqueue.store.jobs.claimed import AT
from tests.client.helpers import fill, sql, statements
from tests.client.test_speed import fresh_table, growth, load  # noqa: F401

pytestmark = pytest.mark.usefixtures("fresh_table", "no_folding")

BUFFERS = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::int FROM pg_class
    WHERE relname ~ '^plaxqueue_(job|turn|tenant)'"""


def load_lines(count, tenant, **columns):
    """As if each job had been sent by itself, and had left its own note."""
    load(count, tenant=tenant, parked="true", parked_for="'tenant'", **columns)
    sql(f"""
        INSERT INTO plaxqueue_turn (primitive_id, queue, tenant, is_task, priority, due_at)
        SELECT primitive_id, queue, tenant, is_task, priority, 'epoch' FROM plaxqueue_job
        ORDER BY id DESC LIMIT {count}""")


@pytest.mark.parametrize("statistics", ["none", "of empty tables", "fresh"])
def test_a_claim_reads_no_more_among_many_tenants_and_a_long_backlog(queue, statistics):
    analyze = "ANALYZE plaxqueue_job, plaxqueue_turn, plaxqueue_tenant_state, plaxqueue_tenant_rate"
    if statistics == "of empty tables":
        sql(analyze)
    queue.configure(tenant="*", max_in_flight=1000, rate="1000/1m")

    def cost(count, name):
        load_lines(count, "'flood'")
        load_lines(count, f"'{name}-busy-' || n")
        load_lines(count, f"'{name}-idle-' || n", run_at="now() + interval '1 day'")
        while sql("SELECT 1 FROM plaxqueue_turn WHERE due_at = 'epoch' LIMIT 1"):
            queue.take()
        if statistics == "fresh":
            sql(analyze)
        # Rows that this transaction has removed would be read again and again, as no real claim's are.
        sql("""CREATE TEMP TABLE kept AS TABLE plaxqueue_turn; TRUNCATE plaxqueue_turn;
            INSERT INTO plaxqueue_turn TABLE kept; DROP TABLE kept""")
        with statements():  # A watched connection prepares nothing, and so keeps no plan.
            queue.send("quiet", tenant=f"{name}-quiet")
            buffers, jobs = growth(BUFFERS, lambda: queue.receive(10))
            assert len(jobs) == 10
            return buffers + growth(BUFFERS, lambda: due.next_work("default"))[0]

    few = cost(500, "few")
    assert cost(10_000, "many") < 1.5 * few


def test_the_first_claim_finds_a_quiet_tenant_behind_a_flood_of_notes(queue):
    load_lines(40_000, "'flood'")
    queue.send("quiet", tenant="quiet")
    buffers, found = growth(BUFFERS, lambda: claim(queue._address(), Request(2, 30, admit_rounds=1)))
    assert [row[AT["tenant"]] for row in found.rows] == ["flood", "quiet"]
    assert buffers < 50_000


@pytest.mark.parametrize("tenants", [1, 100, 2000])
@pytest.mark.parametrize(("limits", "most"), [({}, 5), ({"max_in_flight": 5000, "rate": "5000/1s"}, 9)])
def test_a_batch_takes_a_few_statements_however_many_tenants_share_it(queue, tenants, limits, most):
    queue.configure(tenant="*", **limits)
    queue.send_batch(Message(n, tenant=n % tenants) for n in range(4000))
    queue.take()
    with statements() as seen:
        assert len(queue.take(1000)) == 1000
    assert len([text for text in seen if "SAVEPOINT" not in text]) == most


def test_idle_tenants_cost_other_jobs_nothing(queue):
    queue.send_batch(Message(n, tenant=n, delay="1d" if n % 2 else None) for n in range(2000))
    assert [len(queue.take(5000)) for _ in range(2)] == [1000, 0]
    with statements() as seen:
        fill(queue, 10)
        assert len(queue.receive(10)) == 10
    assert len(seen) == 2
    assert due.next_work("default", 1) == []


def test_a_send_is_one_statement(live):
    with statements() as seen:
        live.send(1, tenant="a")
    assert len(seen) == 1
