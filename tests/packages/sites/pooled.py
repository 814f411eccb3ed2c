"""A site behind PgBouncer."""

import logging
import queue

import django
from django.core.management import call_command

from django_plaxqueue import get_queue
from django_plaxqueue.store.db import listener
from tests.client.helpers import bodies, sql

django.setup()
call_command("migrate", "django_plaxqueue", verbosity=0)

from tests.client.test_setup import exercise, prepared_runs  # noqa: E402

events, logger, handler = queue.SimpleQueue(), logging.getLogger("django_plaxqueue"), logging.Handler()
handler.emit = lambda record: events.put(record.getMessage())
logger.addHandler(handler)
logger.setLevel(logging.INFO)

emails = get_queue("emails")
with listener.watching("default", listener.Watch(events.put)):
    first = events.get(timeout=30)
    # PgBouncer hands out the session that was used last, which is the listener's.
    assert sql("SELECT pg_listening_channels()") == []
    assert "pooler" in first
    emails.send("polled", delay="50ms")
    assert bodies(emails.take(wait="30s")) == ["polled"]
emails.purge("done")
for _ in range(3):
    exercise(emails)
assert prepared_runs() == 0
