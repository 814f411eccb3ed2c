"""Running the migration, and killing it at four points on the way. An open transaction stops it at each."""

import time
from contextlib import contextmanager

import psycopg

from tests.upgrade.ledger import LONGEST_WAIT
from tests.upgrade.release import result_of
from tests.waiting import wait_until

SESSIONS = "FROM pg_stat_activity WHERE application_name = 'migrate' AND backend_type = 'client backend'"


class Migration:
    def __init__(self, site, connection, say, lock_timeout):
        self.site, self.connection, self.say, self.lock_timeout = site, connection, say, lock_timeout

    def run(self):
        with self.open_transaction("plaxqueue_job"):
            process = self.start_until("ALTER TABLE")
            time.sleep(LONGEST_WAIT + 0.5)  # Long enough to hold a send up, if the migration would.
            self.kill(process, "while it waits to add a column to the jobs")
        with self.open_transaction("plaxqueue_sample"):
            self.kill(self.start_until('ALTER TABLE "plaxqueue_sample"'), "before its last columns")
        with self.open_transaction("plaxqueue_job"):
            process = self.start_until('CREATE INDEX CONCURRENTLY % ON "plaxqueue_job"')
            self.kill(process, "in an index build, which leaves the index invalid")
        with self.open_transaction("plaxqueue_audit_entry"):
            process = self.start_until('CREATE INDEX CONCURRENTLY % ON "plaxqueue_audit_entry"')
            self.kill(process, "in an index build, which the server goes on with", and_session=False)
            building, process = self.sessions(), self.start()
            # The new run has met that build once it waits for a lock, or looks at who has one.
            waiting = "(wait_event_type = 'Lock' OR query LIKE '%pg_locks%') AND query LIKE '%_audit_%'"
            wait_until(lambda: self.sessions(waiting) - building)
        result_of(process)

    @contextmanager
    def open_transaction(self, table):
        """One that has the lock of a send."""
        with psycopg.connect(self.site.url) as connection:
            connection.execute(f"LOCK TABLE {table} IN ROW EXCLUSIVE MODE")
            yield

    def sessions(self, condition="true"):
        return {pid for (pid,) in self.connection.execute(f"SELECT pid {SESSIONS} AND ({condition})")}

    def start(self):
        return self.site.begin("migrate", self.lock_timeout)

    def start_until(self, statement):
        process, waiting = self.start(), f"wait_event_type = 'Lock' AND query LIKE '{statement}%'"
        wait_until(lambda: process.poll() is not None or self.sessions(waiting), 600)
        if process.poll() is not None:
            raise RuntimeError(f"The migration exited with {process.returncode} before: {statement}")
        return process

    def kill(self, process, when, and_session=True):
        process.kill()
        process.communicate()
        if and_session:
            self.connection.execute(f"SELECT pg_terminate_backend(pid) {SESSIONS}")
            wait_until(lambda: not self.sessions())
        self.say(f"migrate is killed {when}")
