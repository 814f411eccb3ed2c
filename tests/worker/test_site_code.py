"""Receivers and log handlers that are slow or broken, and logs that could flood."""

import pytest
from django.core.management import CommandError, call_command

from django_plaxqueue.client.workers import list_workers
from tests.waiting import wait_until
from tests.worker.jobs import SHORT_LEASE, job, reaches, renewals, send, send_many, sql

PROBES = "tests.worker.site.probes"
#: Every settle writes a sample.
DISK_FULL = """
    CREATE FUNCTION disk_full() RETURNS boolean LANGUAGE plpgsql
    AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
    ALTER TABLE plaxqueue_sample ADD CHECK (disk_full()) NOT VALID"""


def logging_to(handler):
    handlers = {"odd": {"()": f"tests.worker.log_handlers.{handler}"}}
    ours = {"django_plaxqueue": {"handlers": ["odd"], "level": "DEBUG"}}
    return {"LOGGING": {"version": 1, "handlers": handlers, "loggers": ours}}


def test_slow_receivers_delay_no_claim_outcome_or_renewal(fleet, journal):
    patch = {"django_plaxqueue.worker.connection.DEADLINE": 1, f"{PROBES}.SLOW_CLAIM_RECEIVER": "hourly"}
    worker = fleet.start(*SHORT_LEASE, patch=patch)
    dead = send("sync", "fail", max_attempts=1, meta={"receiver_waits_at": "receiver"})
    journal.wait_for("job_dead")

    query = send("sync", ["sql", "SELECT pg_sleep(2.5)"], max_attempts=1)
    reaches("done", send("hourly"))
    renewals(reaches("leased", query).id, 2)
    reaches("done", query, *send_many("hourly", 5))

    worker.terminate()
    journal.open("receiver"), journal.open("claim receiver")
    assert worker.wait(30) == 0
    assert [entry.id for entry in journal.find("receiver_done")] == [dead]


@pytest.mark.parametrize("handler", ["Broken", "Exiting", "Stuck"])
def test_no_log_handler_stops_a_worker(fleet, journal, handler):
    worker = fleet.start(settings=logging_to(handler))

    reaches("dead", send("sync", "fail", max_attempts=1), send("sync", "kill_process", max_attempts=1))
    reaches("done", send("eager", ["fail", 2]), *send_many("sync", 20))
    journal.open("log")
    journal.wait_for("job_dead", error_type="worker died")

    worker.stop()


def test_health_fails_while_outcomes_are_not_being_stored(fleet, journal):
    id = send("sync", "wait")
    fleet.start(patch={"django_plaxqueue.worker.child_process.STORE_TIMEOUT": 0.5})
    journal.wait_for("waiting")
    wait_until(list_workers)
    call_command("plaxqueue", "health", "--worker")

    sql(DISK_FULL)
    try:
        journal.open()
        wait_until(lambda: list_workers()[0].stalled)
        with pytest.raises(CommandError, match="outcomes"):
            call_command("plaxqueue", "health", "--worker")
        reaches("leased", *send_many("sync", 20))
    finally:
        sql("DROP FUNCTION disk_full CASCADE")

    assert reaches("done", id).attempts == 1
    wait_until(lambda: not list_workers()[0].stalled)
    assert fleet.workers[0].log.count("No space left") == 1


@pytest.mark.parametrize("queue", ["eager", "patient"])
def test_a_huge_exception_is_cut_in_the_log(fleet, queue):
    id = send(queue, ["shout", 20], max_attempts=2 if queue == "eager" else 1)

    log = fleet.burst().log

    assert job(id).status == "dead"
    assert "in shout" in log
    assert len(log) < 30_000


def test_a_stuck_log_handler_does_not_keep_a_worker_from_exiting(fleet):
    fleet.serve("--grace", "500ms", settings=logging_to("Stuck")).stop()


@pytest.mark.slow
def test_processes_that_wait_for_a_receiver_take_no_places(fleet):
    dead = send_many("sync", 3, "fail", max_attempts=1, meta={"receiver_waits_at": "receiver"})

    fleet.start("--max-jobs", 1, "--concurrency", 1)

    reaches("dead", *dead)
    reaches("done", send("eager"))
