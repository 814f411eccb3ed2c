import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from asgiref.sync import async_to_sync
from django.db import connection, connections, transaction

from django_plaxqueue import Message
from tests.waiting import wait_until

#: Deadline for what should happen at once.
PATIENCE = 30


def sql(statement, *params):
    with connection.cursor() as cursor:
        cursor.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else None


def now():
    return sql("SELECT statement_timestamp()")[0][0]


def pass_time(seconds):
    """Move every stored time back, as if the database's clock had jumped."""
    span = f"interval '{seconds} seconds'"
    columns = ("run_at", "lease_until", "completed_at")
    sql(f"UPDATE plaxqueue_job SET {', '.join(f'{name} = {name} - {span}' for name in columns)}")
    sql(f"UPDATE plaxqueue_snapshot_job SET run_at = run_at - {span}")
    sql(f"UPDATE plaxqueue_revoked_lease SET lease_until = lease_until - {span}")
    sql(f"UPDATE plaxqueue_key_check SET due_at = due_at - {span}")
    sql(f"UPDATE plaxqueue_turn SET due_at = due_at - {span} WHERE due_at > 'epoch'")
    for table in ("queue_state", "tenant_state"):
        sql(f"UPDATE plaxqueue_{table} SET held_until = held_until - {span}")
    for table in ("queue_state", "tenant_rate"):
        sql(f"""
            UPDATE plaxqueue_{table} SET deliveries = coalesce((
                SELECT jsonb_agg(jsonb_build_array((entry->0)::numeric - {seconds}, entry->1))
                FROM jsonb_array_elements(deliveries) AS entry), '[]')""")


def fill(queue, count, **options):
    """Send the bodies 0, 1, 2, ... and return their ids."""
    return [sent.id for sent in queue.send_batch(Message(n, **options) for n in range(count))]


def leased(queue, body="job", **options):
    """Send a job to an empty queue and receive it."""
    queue.send(body, **options)
    [job] = queue.receive()
    return job


def bodies(jobs):
    return [job.body for job in jobs]


def ids(jobs):
    return [job.id for job in jobs]


@contextmanager
def statements():
    """The SQL that this thread runs in the block, apart from the hints that wake waiters."""
    seen = []

    def record(execute, text, *rest):
        if not text.startswith("SELECT pg_notify("):
            seen.append(text)
        return execute(text, *rest)

    with connection.execute_wrapper(record):
        yield seen


@contextmanager
def connected(signal, function):
    signal.connect(function, weak=False)
    try:
        yield
    finally:
        signal.disconnect(function)


@contextmanager
def before_statement(number, function):
    """Call a function just before this thread's nth statement in the block. Yield whether it was called."""
    count, called = 0, []

    def intercept(execute, *arguments):
        nonlocal count
        count += 1
        if count == number:
            called.append(function())
        return execute(*arguments)

    with connection.execute_wrapper(intercept):
        yield called


def in_loop(test):
    """Run an async test. Its twins run on the test's own thread, and so in its transaction."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        async_to_sync(test)(*args, **kwargs)

    return run


def wait_for_blocked_statement():
    wait_until(lambda: sql("SELECT pid FROM pg_locks WHERE NOT granted"))


class Session:
    """Another thread, and so another connection."""

    def __init__(self):
        self.thread, self.block = ThreadPoolExecutor(1), None

    def start(self, function, *args, **kwargs):
        return self.thread.submit(function, *args, **kwargs)

    def run(self, function, *args, **kwargs):
        return self.start(function, *args, **kwargs).result(PATIENCE)

    def begin(self):
        self.block = transaction.atomic()
        self.run(self.block.__enter__)
        return self

    def commit(self):
        block, self.block = self.block, None
        self.run(block.__exit__, None, None, None)

    def rollback(self):
        self.run(transaction.set_rollback, True)
        self.commit()

    def close(self):
        self.run(connections.close_all)
        self.thread.shutdown()
