import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import ANY

import pytest
from django.test import SimpleTestCase, TestCase, override_settings

from django_plaxqueue import Message, drain, enqueue_many, get_primitive, get_queue, handler, schedule
from django_plaxqueue.errors import InvalidArgument, LeaseExpired
from django_plaxqueue.testing import advance, capture, queued, run_due
from django_plaxqueue.values import result_ids
from django_plaxqueue.worker import handlers
from tests.schedules.conftest import fresh_process  # noqa: F401
from tests.tasks.declared import echo
from tests.tasks.site import TASKS

emails = get_queue("emails")


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch):
    monkeypatch.setattr(handlers, "registry", {})
    monkeypatch.setattr("django_plaxqueue.worker.routes.registry", handlers.registry)


@override_settings(TASKS=TASKS)
class CaptureTests(SimpleTestCase):
    """Any query fails a SimpleTestCase."""

    def setUp(self):
        self.outbox = self.enterContext(capture())
        self.tenant = get_primitive("jobs", group="acme", using="other")

    def test_sends(self):
        when = datetime(2100, 1, 1, tzinfo=UTC)
        sent = emails.send({"to": ("sam",)}, delay="5m", priority=3, dedupe_key=7, meta={"trace": 1})
        self.tenant.queue("reviews").send_batch([Message(1, run_at=when), Message(None, max_attempts=None)])
        [job] = self.outbox.assert_sent(
            emails, body={"to": ["sam"]}, delay="300s", priority=3, dedupe_key="7"
        )
        self.assertEqual((job.id, job.meta, job.delay), (sent.id, {"trace": 1}, timedelta(minutes=5)))
        self.outbox.assert_sent("reviews", times=2, body=ANY)
        self.outbox.assert_sent("reviews", run_at=when, max_attempts=10)
        self.outbox.assert_sent("reviews", body=None, max_attempts=None)

    def test_tasks_and_topics(self):
        results = [echo.enqueue(1, two=2), *enqueue_many(echo.using(queue_name="emails"), [[3], [4]])]
        self.tenant.topics.publish("opened", {"pr": 1}, priority=2)
        self.assertEqual(
            [job.id for job in self.outbox.assert_enqueued(echo, times=3)],
            [result_ids.split(r.id)[0] for r in results],
        )
        self.outbox.assert_enqueued(echo, args=(1,), kwargs={"two": 2}, queue="default")
        self.outbox.assert_published("opened", body={"pr": 1}, priority=2)
        self.outbox.assert_sent("emails", times=0)

    async def test_async_twins(self):
        await emails.asend(1)
        await emails.asend_batch([Message(2)])
        await echo.aenqueue()
        await self.tenant.topics.apublish("opened", 4)
        self.assertEqual([job.body for job in self.outbox], [1, 2, {"args": [], "kwargs": {}}, 4])

    def test_input_is_still_checked(self):
        with pytest.raises(InvalidArgument):
            emails.send_batch([Message(1), Message({2})])
        with pytest.raises(InvalidArgument, match="topic"):
            self.tenant.topics.publish("a b", 1)
        with pytest.raises(TypeError):
            self.tenant.topics.publish("opened", 1, dedupe_key="k")
        self.assertEqual(self.outbox, [])

    def test_the_innermost_capture_records(self):
        with capture() as inner:
            self.tenant.topics.publish("opened", 1)
        emails.send(2)
        self.assertEqual([job.body for job in inner + self.outbox], [1, 2])

    def test_a_failed_assertion_shows_what_was_sent(self):
        emails.send({"to": "sam"})
        with pytest.raises(AssertionError, match=r"found 0 among 1\.\n.*'body': \{'to': 'sam'\}"):
            self.outbox.assert_sent("emails", body={"to": "kim"})
        with pytest.raises(AssertionError, match="Expected 0"):
            self.outbox.assert_sent("emails", times=0)
        with pytest.raises(InvalidArgument, match="'bdy'"):
            self.outbox.assert_sent("emails", times=0, bdy=1)


def test_capture_on_sqlite(site_env):
    code = """
import django
django.setup()
from django_plaxqueue import get_queue
from django_plaxqueue.testing import capture
with capture() as outbox:
    get_queue("emails").send(1)
outbox.assert_sent("emails", body=1)
get_queue("emails").send(2)
"""
    sqlite = {"DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}}
    env = site_env | {"TEST_SETTINGS": json.dumps(sqlite)}
    stderr = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stderr
    assert "line 9" in stderr
    assert "Queues need PostgreSQL" in stderr


class DatabaseTests(TestCase):
    def test_queued(self):
        with capture():
            emails.send("captured")
        emails.send("taken")
        emails.take()
        emails.send("now")
        emails.send("later", delay="1h")
        advance("10m")
        self.assertEqual([job.body for job in queued()], ["now", "later"])
        queued().assert_sent(emails, body="now", delay=None)
        queued().assert_sent(emails, body="later", delay="1h")

    def test_run_due_raises_what_a_handler_raised(self):
        @handler("emails")
        def count_down(job):
            emails.send(job.body - 1, meta={"share": 1 / job.body})

        emails.send(2, delay="1h")
        self.assertEqual(run_due().done, 0)
        advance("1h")
        with pytest.raises(ZeroDivisionError):
            run_due(emails)
        self.assertEqual([job.status for job in emails.jobs().data], ["done", "done", "ready"])

    def test_a_delay_and_a_backoff(self):
        @handler("emails", backoff=lambda attempt: "1d")
        def flaky(job):
            return 1 / (job.attempts - 1)

        emails.send(1, delay="1h")
        for wait, expected in [("59m", (0, 0)), ("1m", (1, 0)), ("23h", (0, 0)), ("1h", (0, 1))]:
            advance(wait)
            counts = drain()
            self.assertEqual((counts.retried, counts.done), expected)

    def assert_delivered_after_an_hour(self):
        advance("59m")
        self.assertEqual(emails.receive(), [])
        advance("1m")
        self.assertEqual(len(emails.receive()), 1)

    def test_a_lease(self):
        emails.send(1)
        [job] = emails.receive(lease="1h")
        self.assert_delivered_after_an_hour()
        with pytest.raises(LeaseExpired):
            job.ack()

    def test_a_hold(self):
        emails.send(1)
        emails.hold("1h")
        self.assert_delivered_after_an_hour()

    def test_a_delayed_job_with_a_concurrency_key(self):
        emails.send(1, delay="1h", concurrency_key="k")
        self.assert_delivered_after_an_hour()

    def test_a_rate(self):
        emails.configure(rate="1/1h")
        emails.send_batch([Message(1), Message(2)])
        emails.take()
        self.assert_delivered_after_an_hour()

    def test_the_age_of_finished_jobs(self):
        emails.send(1)
        emails.take()
        advance("7d")
        self.assertEqual([emails.purge("done", older_than=age) for age in ("8d", "6d")], [0, 1])

    def test_a_schedule_keeps_to_the_calendar(self):
        slots = []
        handler("reports")(lambda job: slots.append(job.slot))
        schedule("nightly", cron="30 2 * * *", timezone="UTC", queue="reports")
        for _ in range(6):
            advance("8h")
            drain()
        self.assertEqual([f"{slot:%R}" for slot in slots], ["02:30"] * 2)
        self.assertEqual(slots[1] - slots[0], timedelta(days=1))

    def test_a_bare_number_is_refused(self):
        with pytest.raises(InvalidArgument, match="needs a unit"):
            advance(60)
