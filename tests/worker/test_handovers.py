"""Quick jobs go to an isolated process together, and none pays for another."""

import pytest

from tests.worker.jobs import job, reaches, send, send_many, states

#: Every job counts as quick, however busy the machine is.
EAGER = {
    "django_plaxqueue.worker.backlog.PREFETCH": 600,
    "django_plaxqueue.worker.child.START_WITHIN": 600,
    "django_plaxqueue.worker.pool.START_WITHIN": 600,
    "django_plaxqueue.worker.attempt.STOP_MARGIN": 0.5,
}
#: A few such results are more than one read takes.
LONG = "x" * 60_000


@pytest.fixture(autouse=True)
def noting(fleet):
    fleet.handlers = "tests.worker.site.handovers"


def among_quick_jobs(queue, *steps):
    before, id = send_many(queue, 5, ["result", 7]), send(queue, *steps)
    return id, before + send_many(queue, 30, ["result", 7])


def assert_unharmed(journal, id, others):
    assert any(id in entry.ids[:-1] for entry in journal.find("handover"))
    assert states(*others) == {("done", 1): len(others)}
    assert [(job(each).result, job(each).error_type) for each in others] == [(7, None)] * len(others)
    assert sorted(entry.id for entry in journal.find("start") if entry.id != id) == others


def test_they_share_messages_and_keep_their_order(fleet, journal):
    ids = [*send_many("patient", 95), *send_many("patient", 5, ["result", LONG])]

    fleet.burst("--concurrency", 1, patch=EAGER | {"django_plaxqueue.worker.isolation.START_WITHIN": 600})

    assert len(journal.find("handover")) <= 4
    assert [entry.id for entry in journal.find("start")] == ids
    assert states(*ids) == {("done", 1): 100}
    assert job(ids[-1]).result == LONG


def test_a_slow_job_holds_up_none_before_it_or_after_it(fleet, journal):
    slow, others = among_quick_jobs("patient", "wait")
    fleet.start("--concurrency", 2, patch=EAGER)

    reaches("done", *others)

    assert job(slow).status == "leased"
    assert_unharmed(journal, slow, others)


@pytest.mark.parametrize(
    ("queue", "step", "error_type"),
    [
        ("patient", ["on_run", 1, "kill_process"], "worker died"),
        ("timed", ["on_run", 1, "hang"], "builtins.TimeoutError"),
        ("timed", ["on_run", 1, "never_stop"], "builtins.TimeoutError"),
    ],
    ids=["a crash", "a timeout", "a kill"],
)
def test_the_end_of_the_process_costs_only_the_job_that_caused_it(fleet, journal, queue, step, error_type):
    id, others = among_quick_jobs(queue, step)

    fleet.burst("--concurrency", 1, patch=EAGER)

    assert [entry["type"] for entry in job(id).errors] == [error_type]
    assert_unharmed(journal, id, others)
