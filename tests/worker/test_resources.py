"""Workers that run short of memory, descriptors or connections."""

import sys

import psycopg
import pytest

from django_plaxqueue.models import Job
from tests.waiting import wait_until
from tests.worker.jobs import OTHER_SESSIONS, job, reaches, send, send_many, sql, states, written


def test_garbage_with_cycles_is_collected_as_in_any_process(fleet, journal):
    for steps in (["measure"], *[[["make_garbage", 4], "measure"]] * 100):
        send("sync", *steps)

    fleet.burst("--concurrency", 1)

    first, *later = (entry.rss for entry in journal.find("memory"))
    assert max(later) - first < 200 << 20


def test_a_process_that_has_leaked_its_descriptors_is_replaced(fleet, journal):
    limited = ("sh", "-c", 'ulimit -n 200 && exec "$@"', "sh", sys.executable, "-m", "django")
    send("files", "leak")
    others = send_many("files", 50, max_attempts=1)

    fleet.start("--concurrency", 1, launcher=limited)

    reaches("done", *others)
    assert states(*others) == {("done", 1): 50}
    assert len(journal.find("polled")) == 2


@pytest.fixture
def no_new_connections(fleet):
    """Call it with True to have the server refuse new connections to the test's database."""
    [(name,)] = sql("SELECT current_database()")
    with psycopg.connect(fleet.url, dbname="postgres", autocommit=True) as other:
        yield lambda refuse: other.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS {not refuse}')
        other.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')


def serve_with_every_connection(fleet, **options):
    fleet.serve(**options)
    wait_until(lambda: sql(f"SELECT count(*) {OTHER_SESSIONS}") == [(5,)])


def test_jobs_that_get_no_connection_go_back_uncharged(fleet, no_new_connections):
    serve_with_every_connection(fleet)
    no_new_connections(True)
    steps = {"sync": "write", "async": "awrite", "atomic": "write", "patient": "write"}
    ids = [send(queue, step, max_attempts=1) for queue, step in steps.items()]

    wait_until(lambda: all(job(id).errors for id in ids))
    reaches("done", send("hourly"))
    no_new_connections(False)

    reaches("done", *ids)
    assert states(*ids) == {("done", 1): 4}
    assert written() == ids


def test_a_job_goes_back_uncharged_only_so_often(fleet, no_new_connections):
    serve_with_every_connection(fleet, patch={"django_plaxqueue.worker.failures.MAX_UNCHARGED": 2})
    no_new_connections(True)

    dead = reaches("dead", send("sync", "write", max_attempts=1))

    assert [entry.get("charged", True) for entry in dead.errors] == [False, False, True]


def test_a_job_that_cannot_reach_another_database_is_charged(fleet):
    id = send("sync", "connect_elsewhere", max_attempts=1)

    fleet.burst()

    assert (job(id).status, len(job(id).errors)) == ("dead", 1)


@pytest.mark.parametrize(
    ("queue", "step"),
    [
        ("sync", ["write_elsewhere", "asyncio.run"]),
        ("sync", ["write_elsewhere", "own thread"]),
        ("async", ["to_thread", "write"]),
    ],
    ids=["asyncio.run", "a thread of its own", "to_thread"],
)
def test_no_job_inherits_a_broken_connection_from_any_thread(fleet, queue, step):
    fleet.start("--concurrency", 1)
    reaches("done", send(queue, step))

    sql(f"SELECT pg_terminate_backend(pid, 5000) {OTHER_SESSIONS}")

    reaches("done", send(queue, step, max_attempts=1))
    assert Job.objects.filter(errors__isnull=True).count() == 2
