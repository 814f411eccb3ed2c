"""Databases that restart, fail over, go silent, pool their connections or isolate strictly."""

import time

import psycopg
import pytest
from django.db import connection
from psycopg.conninfo import make_conninfo

from django_plaxqueue import get_queue
from django_plaxqueue.models import Job
from tests.packages.pgbouncer import pgbouncer
from tests.waiting import wait_until
from tests.worker.jobs import (
    OTHER_SESSIONS,
    SHORT_LEASE,
    job,
    reaches,
    renewals,
    send,
    send_many,
    sql,
    states,
    written,
)
from tests.worker.proxy import Proxy

POOL = {"DATABASES": {"default": {"OPTIONS": {"pool": {"min_size": 2, "max_size": 2}}}}}
IMPATIENT = {"django_plaxqueue.worker.connection.DEADLINE": 1}


def first_attempts_succeed():
    ids = [id for queue in ("sync", "atomic") for id in send_many(queue, 8, "write", ["sleep", 0.02])]
    ids += send_many("async", 4, "awrite")
    reaches("done", *ids)
    assert states(*ids) == {("done", 1): 20}


def wait_for_listener():
    wait_until(lambda: sql(f"SELECT 1 {OTHER_SESSIONS} AND query LIKE 'LISTEN%'"))


@pytest.mark.slow
def test_postgresql_restarts_under_load(server, server_fleet):
    journal = server_fleet.journal
    server_fleet.start("--lease", "9s", "--concurrency", 5, settings={"TICK": True})
    long = send("sync", "wait")
    load = send_many("atomic", 400, "write", ["sleep", 0.01])
    journal.wait_for("end", 20)

    server.restart()
    connection.close()
    [(restarted,)] = sql("SELECT now()")
    Job.objects.filter(status="ready").update(run_at=restarted)

    renewals(long, 1)
    wait_for_listener()
    wait_until(Job.objects.filter(slot__gt=restarted, status="done").exists)
    reaches("done", *load)
    assert written() == load
    journal.open()
    assert reaches("done", long).attempts == 1
    first_attempts_succeed()


@pytest.mark.parametrize("settings", [{}, POOL], ids=["plain", "pool"])
def test_idle_connections_are_terminated(fleet, settings):
    fleet.start(settings=settings)
    first_attempts_succeed()

    sql(f"SELECT pg_terminate_backend(pid, 5000) {OTHER_SESSIONS}")

    first_attempts_succeed()
    wait_for_listener()


@pytest.mark.slow
def test_a_proxy_stops_forwarding_but_keeps_the_sockets_open(server, server_fleet):
    journal = server_fleet.journal
    with Proxy(server.url) as proxy:
        worker = server_fleet.start("--grace", "500ms", url=proxy.url, patch=IMPATIENT)
        first_attempts_succeed()
        # Its connection is idle while the link goes silent, and is used only afterwards.
        caught = send("eager", ["sql", "SELECT 1"], "wait", "write")
        journal.wait_for("waiting")

        proxy.stall()
        proxy.resume()
        reaches("done", send("sync"))
        journal.open()

        reaches("done", caught)
        first_attempts_succeed()

        send("sync", ["wait", "never"])
        journal.wait_for("waiting", 3)
        proxy.stall()
        worker.stop()


def test_a_lock_that_outlives_a_failed_run_holds_up_no_other_outcome(fleet, journal):
    # As when a link goes silent between an atomic job's ack and its commit.
    locked = send("sync", "wait", "fail", max_attempts=1)
    fleet.start()
    journal.wait_for("waiting")

    with psycopg.connect(fleet.url) as stranded:
        stranded.execute("SELECT FROM plaxqueue_job FOR UPDATE")
        journal.open()
        for _ in range(3):
            reaches("done", send("sync"))

    assert reaches("dead", locked).error_type == "builtins.ValueError"


def test_the_answer_to_a_claim_is_lost(server, server_fleet):
    id = send("sync", ["result", "a telltale body"], max_attempts=1)
    with Proxy(server.url) as proxy:
        proxy.cut_answer = b"a telltale body"

        server_fleet.burst(url=proxy.url)

        assert proxy.cut_answer is None
    assert states(id) == {("done", 1): 1}


def test_an_atomic_job_cannot_connect(fleet):
    (fleet.folder / "full.py").write_text(
        "import threading\n"
        "from django.db import OperationalError\n"
        "from django.db.backends.postgresql.base import DatabaseWrapper\n"
        "connect, refusals = DatabaseWrapper.connect, [OperationalError('too many clients')]\n"
        "def refuse(self):\n"
        "    if refusals and threading.current_thread().name.startswith('plaxqueue-job'):\n"
        "        raise refusals.pop()\n"
        "    connect(self)\n"
        "DatabaseWrapper.connect = refuse\n"
    )
    id = send("atomic", "write", max_attempts=1)

    worker = fleet.burst(settings={"PLAXQUEUE": {"IMPORTS": [fleet.handlers, "full"]}})

    assert "too many clients" in worker.log
    assert states(id) == {("done", 1): 1}


def test_a_worker_waits_for_a_database_that_is_down_unless_it_is_a_burst(server, server_fleet):
    id = send("sync")
    server.stop()
    try:
        patient, hasty = server_fleet.start(), server_fleet.start("--burst")
        assert hasty.wait(30) == 1
        wait_until(lambda: "did not answer" in patient.log)
    finally:
        server.start()
        connection.close()

    assert "The database cannot be used" in hasty.log
    assert reaches("done", id).attempts == 1


@pytest.mark.slow
def test_the_primary_is_demoted_and_a_standby_is_promoted(server, server_fleet):
    def read_only(value):
        with psycopg.connect(server.url, autocommit=True) as old:
            old.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            old.execute("SELECT pg_reload_conf()")

    with server.standby() as standby:
        hosts = {"host": f"{server.host},{standby.host}", "port": f"{server.port},{standby.port}"}
        server_fleet.start(url=make_conninfo(server.url, target_session_attrs="read-write", **hosts))
        first_attempts_succeed()
        get_queue("atomic").hold()
        backlog = send_many("atomic", 50, "write")
        wait_until(lambda: sql("SELECT 1 FROM pg_stat_replication WHERE replay_lsn = pg_current_wal_lsn()"))

        read_only("on")
        try:
            standby.promote()
            connection.close()
            connection.settings_dict["PORT"] = standby.port
            get_queue("atomic").release()

            reaches("done", *backlog)
            assert states(*backlog) == {("done", 1): 50}
            first_attempts_succeed()
        finally:
            read_only("off")


@pytest.mark.slow
def test_pgbouncer_in_transaction_mode(server, server_fleet):
    with pgbouncer(server.url) as url:
        settings = {"TICK": True, "PLAXQUEUE": {"RETENTION": {"dead": "1d"}}}
        worker = server_fleet.serve(*SHORT_LEASE, "--processes", 2, url=url, settings=settings)
        get_queue("async").configure(max_in_flight=2)
        long = send("atomic", ["progress", 1, 2], "wait")
        many = send_many("sync", 300) + send_many("sync", 5, concurrency_key="k")
        retried = send("eager", ["fail", 2])

        first_attempts_succeed()
        renewals(long, 3)
        server_fleet.journal.open()
        reaches("done", long, retried, *many)
        wait_until(Job.objects.filter(slot__isnull=False, status="done").exists)
        worker.stop()

    assert states(long, *many) == {("done", 1): 306}
    assert worker.log.count("WARNING") == 1
    assert "ERROR" not in worker.log


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_djangos_pool_in_several_processes(fleet, journal, method):
    ids = send_many("atomic", 6, "write", "wait")
    fleet.start(*SHORT_LEASE, "--processes", 2, "--concurrency", 3, settings=POOL | {"START_METHOD": method})

    # In each process two jobs have filled the pool, and a third waits for it.
    journal.wait_for("waiting", 4)
    renewals(reaches("leased", *ids).id, 3)
    assert len({entry.pid for entry in journal.find("waiting")}) == 2
    journal.open()

    reaches("done", *ids)
    assert states(*ids) == {("done", 1): 6}
    assert written() == ids


@pytest.mark.slow
def test_many_orm_jobs_with_debug_and_no_persistent_connections(fleet, journal):
    # Kept in the query log, these would come to 30 MB.
    query = ["sql", f"SELECT 1 -- {'x' * 10_000}"]
    warm_up = send_many("sync", 1000, "write", query)
    fleet.start(settings={"DEBUG": True, "DATABASES": {"default": {"CONN_MAX_AGE": 0}}})
    reaches("done", *warm_up, send("sync", "measure"))

    reaches("done", *send_many("sync", 3000, "write", query))
    reaches("done", send("sync", "measure"))

    before, after = journal.find("memory")
    assert after.rss - before.rss < 20 << 20
    # Claims, outcomes, notifications and four jobs' threads.
    assert len(journal.find("connected", pid=after.pid)) == 3 + 4
    assert sql(f"SELECT count(*) {OTHER_SESSIONS}") == [(2 + 3 + 4,)]


def isolated(level):
    option = "-c default_transaction_isolation=" + level.replace(" ", "\\ ")
    return {"DATABASES": {"default": {"OPTIONS": {"options": option}}}}


@pytest.mark.slow
@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_four_workers_under_strict_isolation(fleet, journal, level):
    for _ in range(4):
        fleet.start(*SHORT_LEASE, settings=isolated(level))
    journal.wait_for("polled", 4)

    long = send("atomic", "write", ["progress", 1], ["sleep", 2])
    atomic = [long, *send_many("atomic", 300, "write")]
    plain = send_many("sync", 300)

    reaches("done", *atomic, *plain)
    assert states(*atomic, *plain) == {("done", 1): 601}
    assert written() == atomic


def test_an_atomic_job_fails_after_its_lease_under_strict_isolation(fleet, journal):
    id = send("atomic", "write", "wait", "fail", max_attempts=1)
    options = {"isolation_level": psycopg.IsolationLevel.REPEATABLE_READ}
    fleet.start(*SHORT_LEASE, settings={"DATABASES": {"default": {"OPTIONS": options}}})
    journal.wait_for("waiting")
    wait_until(lambda: job(id).lease_until.timestamp() < time.time())

    journal.open()

    assert reaches("dead", id).error_type == "builtins.ValueError"
    assert written() == []


def test_a_jobs_own_calls_work_in_an_atomic_handler_under_strict_isolation(fleet, journal):
    calls = [["call", "heartbeat"], ["call", "heartbeat", "1h"], ["call", "progress", 1, 2]]
    id = send("atomic", *calls, "read_own_record", ["call", "ack", "mine"], max_attempts=1)

    fleet.burst(settings=isolated("repeatable read"))

    assert [entry.error for name in ("heartbeat", "progress", "ack") for entry in journal.find(name)] == [
        None
    ] * 4
    assert (job(id).result, job(id).progress["done"]) == ("mine", 1)
