"""In a long drain(), quick jobs share their claims and commits."""

import pytest

from django_plaxqueue import drain, handler
from django_plaxqueue.models import AuditEntry, Job
from django_plaxqueue.testing import run_due
from django_plaxqueue.worker import backlog
from django_plaxqueue.worker import drain as module
from django_plaxqueue.worker.drain import AHEAD, ONE_BY_ONE, Drained
from tests.waiting import wait_until
from tests.worker.jobs import job, send, send_many, states

pytestmark = pytest.mark.usefixtures("no_handlers")


@pytest.fixture(autouse=True)
def all_jobs_are_quick(monkeypatch):
    monkeypatch.setattr(backlog.Backlog, "prefetch", lambda *args: 1000)
    monkeypatch.setattr(module, "START_WITHIN", 600)


@pytest.fixture
def at_once(monkeypatch, transactional_db):
    """Only the first job of a drain has a claim to itself."""
    monkeypatch.setattr(module, "ONE_BY_ONE", 1)


def sizes(action):
    entries = AuditEntry.objects.filter(action=action).order_by("id")
    return [len(entry.job_ids) for entry in entries]


def test_after_the_first_jobs_they_share_statements_and_keep_their_order(transactional_db):
    seen = []
    handler("quick")(lambda job: seen.append(job.id))
    ids = send_many("quick", ONE_BY_ONE + 2 * (AHEAD + 1))

    assert drain() == Drained(done=len(ids))

    assert seen == ids
    assert sizes("receive") == sizes("ack") == [1] * ONE_BY_ONE + [AHEAD + 1] * 2


@pytest.mark.parametrize(("database", "run"), [("db", drain), ("transactional_db", run_due)])
def test_a_tests_jobs_are_always_claimed_one_by_one(request, monkeypatch, database, run):
    request.getfixturevalue(database)
    monkeypatch.setattr(module, "ONE_BY_ONE", 1)
    handler("quick")(lambda job: None)
    send_many("quick", 4)

    run()

    assert sizes("receive") == [1] * 4


def test_a_slow_job_holds_up_none_before_it_or_after_it(at_once, monkeypatch):
    monkeypatch.setattr(module, "START_WITHIN", 0.2)

    @handler("mixed")
    def mixed(job):
        if job.body:
            wait_until(lambda: states(*before, *after) == {("done", 1): 3, ("ready", 0): 2})

    before, _, after = send_many("mixed", 3), send("mixed", "slow"), send_many("mixed", 2)

    assert drain() == Drained(done=6)
    assert sizes("receive")[:2] == [1, 5]


def test_none_starts_after_the_limit(at_once):
    @handler("mixed")
    def mixed(job):
        if job.body:
            wait_until(lambda: Job.objects.filter(status="ready").exists())

    ids = [send("mixed"), send("mixed", "slow"), *send_many("mixed", 2)]

    assert drain(limit="2s") == Drained(done=2)
    assert states(*ids) == {("done", 1): 2, ("ready", 0): 2}


def test_a_crash_would_cost_no_job_its_last_attempt_or_its_error(at_once):
    seen = []

    @handler("mixed")
    def mixed(job):
        seen.append("".join(Job.objects.get(id=id).status[0] for id in ids))
        if job.body:
            raise ValueError("It went wrong")

    ids = [send("mixed"), send("mixed", max_attempts=1), send("mixed", "fail"), send("mixed")]
    ids.append(send("mixed", max_attempts=1))

    assert drain() == Drained(done=4, retried=1)
    # The first letter of each job's status, as each job began.
    assert seen == ["lrrrr", "dlllr", "ddllr", "ddrlr", "ddrdl"]


def test_an_interrupted_drain_stores_what_is_done_and_gives_back_the_rest(at_once):
    @handler("mixed")
    def mixed(job):
        if job.body:
            raise KeyboardInterrupt

    before, _, after = send_many("mixed", 3), send("mixed", "stop"), send("mixed")

    with pytest.raises(KeyboardInterrupt):
        drain()

    assert states(*before) == {("done", 1): 3}
    assert (job(after).status, job(after).attempts) == ("ready", 0)
    assert sizes("receive") == [1, 4]
