"""drain(), in the test's own process."""

import asyncio
import logging
import re
import signal
import threading
import time
from contextlib import closing
from types import FunctionType

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.test import TestCase
from django.utils import translation

from django_plaxqueue import adrain, create_primitive, current_job, drain, get_queue, handler
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import Job
from django_plaxqueue.signals import job_dead
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.worker.drain import Drained
from tests.client.helpers import statements
from tests.waiting import wait_until
from tests.worker.jobs import job, renewals, send, send_many, sql, states

pytestmark = pytest.mark.usefixtures("no_handlers")


@pytest.fixture(params=["db", "transactional_db"])
def either_db(request):
    """Once inside a test's transaction, and once in autocommit."""
    request.getfixturevalue(request.param)


def fail(job):
    raise ValueError("It went wrong")


def test_counts_and_log_records(either_db, caplog):
    handler("good")(lambda job: threading.get_ident())
    handler("bad")(fail)
    handler("own")(lambda job: job.snooze("1h"))
    good, retried, dead = send("good"), send("bad"), send("bad", max_attempts=1)
    send("own"), send("good", delay="1h"), send("no-handler")
    deaths = []

    def died(job, **kwargs):
        deaths.append(job.id)

    job_dead.connect(died)
    assert drain() == Drained(done=1, retried=1, dead=1, settled=1)

    assert job(good).result == threading.get_ident()
    assert deaths == [dead]
    logged = [(r.levelno, r.job_id, r.queue, r.attempts, r.exc_info[0]) for r in caplog.records]
    assert logged == [
        (logging.WARNING, retried, "bad", 1, ValueError),
        (logging.ERROR, dead, "bad", 1, ValueError),
    ]


def test_atomic_jobs_do_not_each_ask_for_the_isolation_level(transactional_db, monkeypatch):
    monkeypatch.setattr(leases, "ISOLATION_SECONDS", 3600)
    handler("once", atomic=True)(lambda job: None)
    send_many("once", 5)
    connection.close()

    with closing(connection), statements() as seen:
        assert drain() == Drained(done=5)

    assert sum("transaction_isolation" in text for text in seen) == 1


def test_a_traceback_starts_at_the_handler(db):
    handler("bad")(fail)
    id = send("bad")

    drain()

    assert re.findall(r"line \d+, in (\w+)", job(id).last_error) == ["fail"]


def test_it_runs_async_batch_and_atomic_handlers_and_what_they_send(either_db):
    @handler("first")
    async def first(job):
        await get_queue("second").asend(current_job().id)

    @handler("second", batch=10, atomic=True)
    def second(jobs):
        Group.objects.bulk_create(Group(name=job.body) for job in jobs)

    ids = send_many("first", 3)

    assert drain() == Drained(done=6)
    assert sorted(int(group.name) for group in Group.objects.all()) == ids
    assert current_job() is None


def test_a_job_spoils_nothing_for_the_caller(either_db):
    @handler("messy")
    def messy(job):
        translation.activate("de")
        if job.body == ["open"]:
            transaction.atomic().__enter__()
        else:
            Group.objects.create(name="twice")
        Group.objects.create(name="twice")

    ids = [send("messy", step, max_attempts=1) for step in ("open", "clash")]

    assert drain() == Drained(dead=2)
    assert "left a transaction open" in job(ids[0]).last_error
    assert job(ids[1]).error_type == "django.db.utils.IntegrityError"
    assert translation.get_language() == "en-us"


def test_queues_take_turns_and_one_job_is_claimed_at_a_time(db):
    seen = []
    for name in "ab":
        handler(name)(lambda job: seen.append((job.queue, Job.objects.filter(status="leased").count())))
        send_many(name, 3)

    drain()

    assert seen in ([("a", 1), ("b", 1)] * 3, [("b", 1), ("a", 1)] * 3)


def test_it_starts_no_job_after_its_limit(db):
    handler("slow")(lambda job: time.sleep(1))
    ids = send_many("slow", 3)

    assert drain(limit="1s") == Drained(done=1)
    assert states(*ids) == {("done", 1): 1, ("ready", 0): 2}


def test_only_the_given_queues(db):
    other = create_primitive("other").queue("a")
    for name in "ab":
        handler(name)(lambda job: None)
    here, there, unnamed = send("a"), other.send(None).id, send("b")

    drain(other)
    assert [job(id).status for id in (here, there)] == ["ready", "done"]
    drain("a")
    assert [job(id).status for id in (here, unnamed)] == ["done", "ready"]
    with pytest.raises(InvalidArgument, match="no handler for c"):
        drain("c")
    with pytest.raises(InvalidArgument, match="limit"):
        drain(limit=25)


def test_the_lease_is_renewed_and_a_cancel_is_seen(transactional_db):
    handler("long", lease="1s")(lambda job: renewals(job.id, 4))

    @handler("cancelled")
    def cancelled(job):
        get_queue("cancelled").cancel(job.id)
        noticed.append(wait_until(lambda: job.stopping))

    noticed, id, _ = [], send("long"), send("cancelled")

    assert async_to_sync(adrain)() == Drained(done=1)
    assert states(id) == {("done", 1): 1}
    assert noticed == [True]


@pytest.mark.parametrize(
    "hang",
    [
        lambda job: time.sleep(600),
        lambda job: sql("SELECT pg_sleep(600)"),
        lambda job: re.match("(a+)+$", "a" * 60 + "!"),
    ],
    ids=["sleep", "query", "holding the GIL"],
)
def test_a_sync_timeout_is_raised_and_the_callers_alarm_is_kept(either_db, hang):
    handler("hangs", timeout="100ms")(hang)
    id, before = send("hangs", max_attempts=1), signal.getsignal(signal.SIGALRM)

    assert drain() == Drained(dead=1)

    assert job(id).error_type == "builtins.TimeoutError"
    assert signal.getsignal(signal.SIGALRM) == before
    assert signal.getitimer(signal.ITIMER_REAL)[0] > 60  # That of pytest-timeout.


def test_it_refuses_to_run_in_a_transaction(db):
    with transaction.atomic(), pytest.raises(RuntimeError, match="non_atomic_requests"):
        drain()


@pytest.mark.parametrize(
    ("function", "options", "error"),
    [
        (lambda job: asyncio.sleep(0), {}, "Declare it with async def"),
        (fail, {"backoff": lambda attempt: 1 / 0}, "It went wrong"),
        (fail, {"backoff": lambda attempt: 5}, "It went wrong"),
        (FunctionType(fail.__code__, {"__name__": None}), {}, "It went wrong"),
    ],
    ids=["a coroutine from a sync handler", "a backoff that raises", "a backoff with no unit", "no module"],
)
def test_slips_in_a_handler_fail_only_its_job(db, function, options, error):
    handler("slip", **options)(function)
    id = send("slip")

    assert drain() == Drained(retried=1)
    assert error in job(id).last_error
    assert (job(id).run_at - job(id).updated_at).total_seconds() == 2


def test_an_outcome_is_recorded_whatever_the_handler_returns_or_raises(db, caplog):
    caplog.set_level(logging.CRITICAL, "django_plaxqueue")  # pytest-xdist cannot pass a lone surrogate on.

    @handler("odd")
    def odd(job):
        if job.body:
            raise ValueError("\0\ud800" + "x" * 10_000_000)
        return object()

    returned, raised = send("odd"), send("odd", "raise", max_attempts=1)

    assert drain() == Drained(done=1, dead=1)
    assert "not_stored" in job(returned).result
    assert len(job(raised).last_error) < 100_000


class Swallowing:
    def around(self, job):
        return pytest.raises(ValueError, match="It went wrong")


def test_middleware_cannot_pass_a_failure_off_as_done(db, settings):
    settings.PLAXQUEUE = {"MIDDLEWARE": [f"{__name__}.Swallowing"]}
    handler("bad")(fail)
    send("bad")

    assert drain() == Drained(retried=1)


class InTestCase(TestCase):
    def test_it_sees_the_tests_own_rows(self):
        group = Group.objects.create(name="before")

        @handler("rename", atomic=True)
        def rename(job):
            job.progress(1, 1)
            Group.objects.filter(pk=job.body).update(name="after")

        get_queue("rename").send(group.pk)

        self.assertEqual(drain("rename"), Drained(done=1))
        self.assertEqual(Group.objects.get().name, "after")
