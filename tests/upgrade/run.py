"""One upgrade, from an empty server to its ledger."""

import re
from contextlib import suppress

from tests import settings as test_settings
from tests.upgrade import bulk
from tests.upgrade.interruptions import Migration
from tests.upgrade.ledger import Ledger
from tests.upgrade.release import result_of
from tests.waiting import wait_until

#: The workers leave the other queues alone, so that their rows stay as the release stored them.
QUEUES = """plain async batches archived keyed narrow metered atomic failing snoozing timed endless subscriber
    tasks ticks""".split()  # noqa: SIM905
WITH_ADMIN = {"INSTALLED_APPS": test_settings.INSTALLED_APPS, "ROOT_URLCONF": test_settings.ROOT_URLCONF}
#: A job's name is its body, the body of its topic's message, or the argument of its task.
NAME = "coalesce(body ->> 'body', body #>> '{args,0}', body #>> '{}')"
TRAFFIC = "queue NOT IN ('bulk', 'kept', 'kept-tasks', 'ticks', 'scratch')"
#: The migration gives up waiting for a lock and tries again, and it makes an autovacuum give way.
PLANNED = re.compile(r"^\[migrate\] .* due to lock timeout|canceling autovacuum task")


class Upgrade:
    def __init__(self, cluster, connection, old, new, say):
        self.cluster, self.connection, self.old, self.new, self.say = cluster, connection, old, new, say
        self.ledger = Ledger()

    def run(self, *, jobs, workers, rounds, sabotage):
        old, new, ledger = self.old, self.new, self.ledger
        kept = old.call("fill")
        empty = self.empty_tables()
        bulk.grow(self.cluster.url, jobs)
        self.connection.execute("ANALYZE")
        columns = bulk.columns(self.connection, "plaxqueue_job")
        ledger.before = kept["read"] | {"bulk jobs": bulk.digest(self.connection, columns)}
        [self.last_stored] = self.column("SELECT max(id) FROM plaxqueue_job")
        self.connection.execute("CHECKPOINT")
        self.say(f"the release has stored {ledger.before['bulk jobs'][0]:,} jobs")

        senders = self.start(old, workers)
        if empty := empty & self.empty_tables():
            raise RuntimeError(f"The release has written no row to {sorted(empty)}.")
        self.say("old workers and senders are at work")
        Migration(new, self.connection, self.say, "0" if sabotage else None).run()
        self.say("migrate has finished")
        self.let_pass(old, 1)

        senders += self.start(new, workers)
        self.say("new workers and senders are at work beside them")
        ledger.problems = new.call("health")
        self.let_pass(new, rounds)
        if sabotage:
            self.do_harm()
        self.stop_workers(old)
        self.say("the old workers have stopped")
        self.let_pass(old, max(1, rounds // 4))
        for site in (old, new):
            site.journal.open("stop")
        for sender in senders:
            result_of(sender)
        self.wait_for_the_last_jobs()
        self.stop_workers(new)
        self.say("everything has stopped")

        self.read_what_happened()
        reopening = new.begin("reopen", kept, settings=WITH_ADMIN)
        ledger.after["bulk jobs"] = bulk.digest(self.connection, columns)
        reopened = result_of(reopening)
        ledger.after |= reopened["read"]
        ledger.failed_uses = reopened["failed"]
        self.say("the new code has used what the release stored")
        return ledger

    def column(self, query):
        return [value for (value,) in self.connection.execute(query)]

    def empty_tables(self):
        tables = self.column("SELECT tablename FROM pg_tables WHERE tablename LIKE 'plaxqueue%'")
        return {table for table in tables if not self.column(f"SELECT 1 FROM {table} LIMIT 1")}

    def start(self, site, workers):
        """Start so many workers and senders, and return the senders once all are at work."""
        started = [site.start(*QUEUES, "--concurrency", 8) for _ in range(workers)]
        senders = [site.begin("send") for _ in range(workers)]
        for worker in started:
            site.journal.wait_for("run", group=worker.pid)
        for sender in senders:
            site.journal.wait_for("round", pid=sender.pid)
        return senders

    def let_pass(self, site, rounds):
        for number in range(done := len(site.journal.find("round")), done + rounds):
            site.journal.wait_for("round", number + 1)

    def stop_workers(self, site):
        for worker in site.workers:
            worker.terminate()
        if any(codes := [worker.wait(60) for worker in site.workers]):
            raise RuntimeError(f"The workers exited with {codes}.")

    def wait_for_the_last_jobs(self):
        """Those that stay put for half a minute will show in the ledger."""
        unfinished = f"""SELECT 1 FROM plaxqueue_job
            WHERE id > {self.last_stored} AND {TRAFFIC} AND completed_at IS NULL"""
        with suppress(AssertionError):
            while left := len(self.column(unfinished)):
                wait_until(lambda left=left: len(self.column(unfinished)) < left)

    def do_harm(self):
        """What a bad migration or a bad release might do."""
        first = f"SELECT min(id) FROM plaxqueue_job WHERE id > {self.last_stored} AND queue = 'plain'"
        self.connection.execute(f"""
            DELETE FROM plaxqueue_job WHERE id = ({first});
            UPDATE plaxqueue_job SET meta = NULL, token = token || 'x' WHERE queue = 'kept';
            UPDATE plaxqueue_job SET priority = 1 WHERE id = {self.last_stored - 1};
            DELETE FROM plaxqueue_snapshot_job WHERE parked;
            DELETE FROM plaxqueue_queue_state WHERE queue IN ('narrow', 'metered');
            INSERT INTO ledger_write SELECT * FROM ledger_write LIMIT 1""")

    def read_what_happened(self):
        ledger, journals = self.ledger, (self.old.journal, self.new.journal)
        ledger.planned, ledger.steps, ledger.runs = (
            [entry for journal in journals for entry in journal.find(event)]
            for event in ("planned", "step", "run")
        )
        ledger.ends = self.connection.execute(f"""
            SELECT {NAME}, status FROM plaxqueue_job WHERE id > {self.last_stored} AND {TRAFFIC}
            UNION ALL SELECT {NAME}, 'archived' FROM plaxqueue_archived_job WHERE {TRAFFIC}""").fetchall()
        ledger.writes = self.column("SELECT name FROM ledger_write")
        ledger.slots = self.column("SELECT date_part('epoch', slot) FROM plaxqueue_job WHERE queue = 'ticks'")
        log = self.cluster.log.read_text(errors="replace")
        ledger.server_errors = [
            line for line in log.splitlines() if "] ERROR: " in line and not PLANNED.search(line)
        ]
