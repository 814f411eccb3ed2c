"""django-plaxqueue, with default settings. A kind of job has a queue of its name, or is one of SHAPES."""

import os

from django.db.transaction import atomic as atomic

from benchmarks import ledger
from benchmarks.database import sql, truncate
from benchmarks.ledger import mark
from benchmarks.site import work, workflows
from benchmarks.site.shapes import SHAPES
from benchmarks.site.tasks import TASKS
from benchmarks.systems import FEATURES, IN_FLIGHT, MANY_KEYS, ONE_KEY, RATE, TIMEOUT, manage
from django_plaxqueue import Message, enqueue_many, get_queue, handler, save_schedule
from django_plaxqueue.store.queries.filters import NEVER
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE

RATES = {"sync": 75_000, "async": 75_000, "orm": 5000, "task": 55_000, "async-task": 55_000}
WORKER = {kind: {"processes": 2} for kind in RATES} | {"orm": {"processes": 2, "concurrency": 6}, "idle": {}}
WORKER |= {"workflows": {"processes": 2, "concurrency": 64}, "children": {"processes": 2, "concurrency": 16}}
ODD_JOBS = {"imports": ["benchmarks.site.odd_jobs"]}
RATES |= {IN_FLIGHT: 8000, RATE: 30_000, TIMEOUT: 15_000, ONE_KEY: 800, MANY_KEYS: 12_000}
WORKER |= {kind: {"processes": 1, "concurrency": 20, **ODD_JOBS} for kind in FEATURES}
WORKER[TIMEOUT] |= {"concurrency": 4}
QUEUES = {kind: get_queue(kind) for kind in work.JOBS}
TASK_KINDS = {"task": TASKS["sync"], "async-task": TASKS["async"]}
TABLES = "pg_stat_user_tables WHERE starts_with(relname, 'plaxqueue')"
floor = 0


@handler("sync")
def nothing(job):
    mark(job.body["n"])


@handler("async")
async def nothing_async(job):
    mark(job.body["n"])


@handler("orm")
def insert_row(job):
    work.insert_row(**job.body)


for number in range(int(os.environ.get("BENCH_QUEUES", 0))):
    handler(f"queue-{number}")(nothing)


def commands(imports=(), **settings):  # The site's settings act on `imports`.
    return [manage("runqueueworker", **settings)]


def send(kind, bodies):
    queue = QUEUES[kind]
    for body in bodies:
        queue.send(body)


def send_batch(kind, bodies):
    if kind in TASK_KINDS:
        enqueue_many(TASK_KINDS[kind], bodies)
    elif kind in SHAPES:
        SHAPES[kind].send(bodies)
    else:
        QUEUES[kind].send_batch(Message(body) for body in bodies)


def start_five_steps(count):
    enqueue_many(workflows.five_steps, ([n] for n in range(count)))


def start_fan(count):
    workflows.fan.enqueue(count)


def busy():
    # From the top, where the last unsettled jobs are.
    unsettled = "plaxqueue_job WHERE id > %s AND completed_at IS NULL"
    return sql(f"SELECT true FROM {unsettled} ORDER BY id DESC LIMIT 1", [floor])


def done():
    return sql("SELECT count(*) FROM plaxqueue_job WHERE id > %s AND status = 'done'", [floor])


def clear():
    used = f"{TABLES} AND relname <> 'plaxqueue_worker' AND pg_relation_size(relid) > 0"
    truncate(*sql(f"SELECT array_agg(relname) FROM {used}") or ())


def last_id():
    return sql("SELECT last_value FROM plaxqueue_job_id_seq")


def ignore_existing():
    """Leave the jobs that exist now out of `busy` and `done`."""
    global floor
    floor = last_id()


def disk_bytes():
    """The size of all our tables, with their indexes."""
    return sql(f"SELECT sum(pg_total_relation_size(relid))::bigint FROM {TABLES}")


def insert(count, **columns):
    """Load jobs by SQL. Each column is an expression of the job's number, `n`."""
    columns = {
        "primitive_id": f"'{DEFAULT_PRIMITIVE}'",
        "queue": "'sync'",
        "body": f"""('{{"n":' || n || ',"pad":"{ledger.bodies(1)[0]["pad"]}"}}')::json""",
    } | columns
    values = f"{', '.join(columns.values())} FROM generate_series(0, {count - 1}) AS n"
    sql(f"INSERT INTO plaxqueue_job ({', '.join(columns)}) SELECT {values}")


def insert_finished(count, status, **columns):
    """Load done or dead jobs that finished over the past day."""
    when = f"now() - interval '1 day' * (1 - n / {count}.0)"
    times = dict.fromkeys(("created_at", "run_at", "started_at", "completed_at", "updated_at"), when)
    if status == "dead":
        error = "(ARRAY['OSError', 'KeyError', 'TimeoutError'])[n % 3 + 1]"
        columns |= {"error_type": error, "last_error": f"{error} || ': job ' || n"}
    insert(count, status=f"'{status}'", attempts="1", **times, **columns)


def insert_waiting(count):
    """Load workflows that sleep for a week, in the queue that a drain uses."""
    first, week = last_id(), "now() + interval '7 days'"
    insert(count, run_at=NEVER, waiting_for="'nap'")
    jobs = f"FROM plaxqueue_job WHERE id >= {first} AND waiting_for IS NOT NULL"
    sql(f"INSERT INTO plaxqueue_step (job_id, name, kind, due_at) SELECT id, 'nap', 'sleep', {week} {jobs}")
    columns = "primitive_id, queue, job_id, due_at"
    sql(f"INSERT INTO plaxqueue_wait_check ({columns}) SELECT primitive_id, queue, id, {week} {jobs}")


def insert_schedules(count):
    """Load saved schedules that are not due for a day or more, as copies of a real one."""
    save_schedule("saved", every="365d", queue="sync")
    columns = "definition, module, saved, primitive_id"
    sql(f"""
        INSERT INTO plaxqueue_schedule (name, next_at, {columns})
        SELECT 'saved-' || n, now() + interval '1 day' + n * interval '1 s', {columns}
        FROM plaxqueue_schedule, generate_series(2, {count}) AS n WHERE name = 'saved'""")


def tidy():
    """Do now the upkeep that a big load would set off in the middle of a measurement."""
    sql("VACUUM ANALYZE")
    sql("CHECKPOINT")
