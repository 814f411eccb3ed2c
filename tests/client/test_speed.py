"""Guards of speed. They count statements and buffers, never seconds."""

import random
import tracemalloc

import pytest

from django_plaxqueue import Message, create_primitive, get_primitive, get_queue
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from tests.client.helpers import bodies, fill, sql, statements

BUFFERS = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::int FROM pg_class
    WHERE relname LIKE 'plaxqueue\\_job%' OR relname LIKE 'plaxqueue\\_key\\_check%'"""
CHANGED = "SELECT pg_stat_get_xact_tuples_updated('plaxqueue_job'::regclass)"

FEW, MANY = 500, 20_000


def growth(counter, call):
    before = sql(counter)[0][0]
    result = call()
    return sql(counter)[0][0] - before, result


@pytest.mark.parametrize("primitive", ["default", "by name"])
def test_one_statement_each(live, no_folding, primitive):
    def once(call, *args, **kwargs):
        with statements() as seen:
            result = call(*args, **kwargs)
        assert len(seen) == 1, seen
        return result

    if primitive == "by name":
        create_primitive("jobs")
        live = get_primitive("jobs").queue("emails")
        live.count()
    once(live.send, 1)
    once(live.send, 1, idempotency_key="k", priority=1, meta={"a": 1}, delay=0)
    once(fill, live, 1000)
    jobs = once(live.receive, 10)
    once(jobs[0].heartbeat)
    once(jobs[0].ack, "result")
    once(live.retry, jobs[1].receipt)
    once(jobs[2].archive)
    once(live.ack_batch, [job.receipt for job in jobs[3:]])
    once(live.take, 1000)
    assert once(live.receive) == []


def load(count, queue="emails", **columns):
    """Insert jobs in one statement. Values are SQL, in which n counts the rows."""
    columns = {"primitive_id": f"'{DEFAULT_PRIMITIVE}'", "queue": f"'{queue}'", "body": "'null'", **columns}
    values = ", ".join(columns.values())
    sql(
        f"INSERT INTO plaxqueue_job ({', '.join(columns)}) SELECT {values} FROM generate_series(1, {count}) n"
    )


def crowd(count):
    """Jobs that no claim on the queue should have to look at."""
    load(count, run_at="now() + interval '1 day'", priority="n % 3")
    load(count, status="'done'", completed_at="now() - interval '1 hour'")
    load(count, status="'dead'", completed_at="now() - interval '1 hour'")
    load(count, queue="other", priority="n % 3")
    load(count, queue="other", status="'leased'", lease_until="now() + interval '1 day'")


def costs(queue):
    """Buffers read by each kind of call."""
    found = {}

    def measure(name, call):
        found[name], result = growth(BUFFERS, call)
        return result

    for status in ("ready", "done", "dead"):
        page = measure(f"{status} page", lambda status=status: queue.jobs(status, limit=10))
        measure(f"next {status} page", lambda s=status, page=page: queue.jobs(s, limit=10, after=page.next))
    jobs = measure("receive", lambda: queue.receive(10))
    assert len(jobs) == 10
    measure("leased page", lambda: queue.jobs("leased", limit=10))
    measure("get", lambda: queue.get(jobs[0].id))
    measure("heartbeat", jobs[0].heartbeat)
    measure("ack", jobs[0].ack)
    measure("retry", jobs[1].retry)
    measure("dead_letter", lambda: jobs[2].dead_letter("no"))
    measure("archive", jobs[3].archive)
    measure("cancel", lambda: queue.cancel(jobs[4].id))
    measure("requeue", lambda: queue.requeue(jobs[4].id))
    measure("ack_batch", lambda: queue.ack_batch(job.receipt for job in jobs[5:]))
    measure("take", lambda: queue.take(10))
    measure("purge", lambda: queue.select("done").step("purge", limit=10))
    measure("keyed send", lambda: [queue.send(1, dedupe_key="k", concurrency_key="k") for _ in range(2)])
    measure("receive with a key", lambda: queue.receive())
    measure("empty receive", get_queue("empty").receive)
    queue.configure(max_in_flight=100)
    measure("limited receive", lambda: queue.receive(10))
    queue.configure(reset=True)
    return found


@pytest.fixture
def fresh_table(db):
    """No dead rows or statistics of other tests come in, and none of this test's stay behind."""
    sql("TRUNCATE plaxqueue_job, plaxqueue_key_check, plaxqueue_turn")


@pytest.mark.parametrize(
    "statistics", ["none", "of an empty table", "of a small table", "of done jobs", "fresh"]
)
def test_calls_read_no_more_among_many_other_jobs_whatever_the_statistics(queue, fresh_table, statistics):
    if statistics == "of done jobs":
        load(MANY, status="'done'", completed_at="now()")
    if statistics in ("of an empty table", "of done jobs"):
        sql("ANALYZE plaxqueue_job, plaxqueue_key_check")
    crowd(10)
    if statistics == "of a small table":
        sql("ANALYZE plaxqueue_job")
    crowd(FEW)
    load(FEW)
    few = costs(queue)
    crowd(MANY)
    load(MANY)
    # A session keeps its plans for a moment.
    sql("DISCARD PLANS")
    if statistics == "fresh":
        sql("ANALYZE plaxqueue_job")
    many = costs(queue)
    # An index gains a level or two, where a scan would grow forty times.
    assert {name: (few[name], many[name]) for name in few if many[name] > 3 * few[name] + 30} == {}


@pytest.mark.parametrize("analyze", [False, True])
def test_later_page_of_a_long_queue_costs_about_as_much_as_the_first(queue, fresh_table, analyze):
    load(3 * MANY, body="to_json(repeat('x', 200))")
    sql("ANALYZE plaxqueue_job" if analyze else "DISCARD PLANS")
    first, page = growth(BUFFERS, lambda: queue.jobs("ready"))
    later, _ = growth(BUFFERS, lambda: queue.jobs("ready", after=page.next))
    # A later page probes twice: the rest of its priority, and the lower ones.
    assert later < 2 * first < 4000


def test_statistics_from_an_empty_table_and_nested_loops_forced(queue, fresh_table):
    sql("ANALYZE plaxqueue_job")
    load(MANY)
    usual, _ = growth(BUFFERS, lambda: queue.receive(5))
    for method in ("hashjoin", "mergejoin", "hashagg", "material"):
        sql(f"SET LOCAL enable_{method} = off")
    sql("DISCARD PLANS")
    changed, (buffers, jobs) = growth(CHANGED, lambda: growth(BUFFERS, lambda: queue.receive(5)))
    assert (changed, len(jobs), queue.count().in_flight) == (5, 5, 10)
    assert buffers < 1.5 * usual < 3000


@pytest.mark.slow
@pytest.mark.parametrize("analyze", [False, True])
def test_100000_jobs_wait_behind_one_key(queue, fresh_table, analyze):
    def cost_of_other_keys():
        queue.send_batch(Message(n, concurrency_key=n) for n in range(10))
        buffers, jobs = growth(BUFFERS, lambda: queue.take(20))
        assert bodies(jobs) == list(range(10))
        queue.take()
        return buffers

    queue.send("holder", concurrency_key="busy")
    [holder] = queue.receive(lease="1h")
    load(FEW, concurrency_key="'busy'", parked="true")
    usual = cost_of_other_keys()
    load(100_000, concurrency_key="'busy'", parked="true")
    sql("ANALYZE plaxqueue_job" if analyze else "DISCARD PLANS")
    assert cost_of_other_keys() < 3 * usual
    holder.ack()
    buffers, jobs = growth(BUFFERS, lambda: queue.receive(10))
    assert (len(jobs), buffers < 2 * usual) == (1, True)


def test_reclaiming_reads_only_the_expired_leases(queue, fresh_table):
    def cost():
        queue.receive(10)
        sql("UPDATE plaxqueue_job SET lease_until = now() WHERE status = 'leased' AND token IS NOT NULL")
        buffers, jobs = growth(BUFFERS, lambda: queue.take(10))
        assert [job.attempts for job in jobs] == [2] * 10
        return buffers

    load(20)
    usual = cost()
    load(MANY, status="'leased'", lease_until="now() + interval '1 day'")
    sql("DISCARD PLANS")
    assert cost() < 3 * usual


def test_a_claim_does_not_copy_large_bodies_around(queue):
    body = random.Random(0).randbytes(30_000).hex()
    queue.send_batch([Message(body)] * 100)
    # Unpacked before they are sent, they would overflow into a temporary file.
    sql("SET LOCAL work_mem = '256kB'; SET LOCAL temp_file_limit = 0")
    assert bodies(queue.take(100)) == [body] * 100


def test_only_columns_that_never_change_follow_the_body_which_keeps_it_out_of_an_updates_wal(db):
    every = "SELECT attname FROM pg_attribute WHERE attrelid = 'plaxqueue_job'::regclass ORDER BY attnum"
    columns = [name for (name,) in sql(every)]
    # A plain job's claim and ack leave all of these as they are.
    added = "result_secret parked_for expires_at debounce_key debounce_until tenant copied_from"
    assert set(columns[columns.index("body") + 1 :]) == {
        *added.split(),
        "waiting_for",
        "gather_id",
        "position",
    }


def test_a_connection_keeps_nothing_large(queue):
    tracemalloc.start()
    try:
        queue.send_batch([Message("x" * 60_000)] * 100)
        queue.take(100)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2_000_000 < 6_000_000 < peak
