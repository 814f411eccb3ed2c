"""The password changes while a process listens: by its backend, or in its settings."""

import logging
import queue
import sys

import django
import psycopg
from django.conf import settings
from django.db import connection

from django_plaxqueue.store.db import listener
from tests.packages.sites.rotating.base import issued

django.setup()
entry, woken, warnings = settings.DATABASES["default"], queue.SimpleQueue(), queue.SimpleQueue()
listener.RETRY, listener.WARN_AFTER = 0.02, 0.1
handler = logging.Handler(logging.WARNING)
handler.emit = lambda record: warnings.put(record.getMessage())
logging.getLogger("django_plaxqueue").addHandler(handler)

with psycopg.connect(**connection.get_connection_params(), autocommit=True) as admin:
    entry["USER"], entry["PASSWORD"] = role, _ = entry["NAME"], "first"
    admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'first'")
    with listener.watching("default", listener.Watch(woken.put)):
        assert woken.get(timeout=30) == ""

        admin.execute(f"ALTER ROLE {role} PASSWORD 'second'")
        admin.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'")
        assert "password authentication failed" in warnings.get(timeout=30)

        if sys.argv[1] == "backend":
            issued["password"] = "second"
        else:
            entry["PASSWORD"] = "second"
        assert woken.get(timeout=30) == ""
        admin.execute("NOTIFY plaxqueue, 'a b jobs'")
        assert woken.get(timeout=30) == "a b jobs"
assert warnings.empty()
