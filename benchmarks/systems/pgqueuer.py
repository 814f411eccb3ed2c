"""pgqueuer on asyncpg and uvloop. Its worker, this module, does not load Django."""

import asyncio
import contextlib
import functools
import json
import sys

import asyncpg
import pgqueuer
import uvloop

from benchmarks.database import PARAMETERS, sql, truncate
from benchmarks.ledger import mark
from benchmarks.systems import IN_FLIGHT, ONE_KEY

RATES = {"sync": 22_000, "async": 33_000, "orm": 8000, IN_FLIGHT: 4000, ONE_KEY: 600}
WORKER = {kind: {"processes": 2, "batch": 500} for kind in RATES} | {"idle": {"processes": 1, "batch": 10}}
LIMITS = {IN_FLIGHT: 20, ONE_KEY: 1}
# It settles at once only when a whole batch has run, so a batch must not exceed the limit.
WORKER |= {kind: {"processes": 1, "batch": limit, "limited": [kind]} for kind, limit in LIMITS.items()}
ADDRESS = {key.replace("dbname", "database"): value for key, value in PARAMETERS.items()}


def commands(processes, batch, limited=()):
    return [["-m", __name__, str(batch), *limited]] * processes


@functools.cache
def _client():
    run = uvloop.new_event_loop().run_until_complete
    connection = run(asyncpg.connect(**ADDRESS))
    return run, connection, pgqueuer.Queries(pgqueuer.AsyncpgDriver(connection))


def install():
    run, _, queries = _client()
    run(queries.install())


def send(kind, bodies):
    run, _, queries = _client()

    async def each():
        for body in bodies:
            await queries.enqueue(kind, json.dumps(body).encode())

    run(each())


def send_batch(kind, bodies):
    run, _, queries = _client()
    payloads = [json.dumps(body).encode() for body in bodies]
    run(queries.enqueue([kind] * len(bodies), payloads, [0] * len(bodies)))


@contextlib.contextmanager
def atomic():
    run, connection, _ = _client()
    run(connection.execute("BEGIN"))
    yield
    run(connection.execute("COMMIT"))


def busy():
    return sql("SELECT true FROM pgqueuer LIMIT 1")


def done():
    return sql("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")


def clear():
    truncate("pgqueuer", "pgqueuer_log")


@contextlib.asynccontextmanager
async def worker():
    app = pgqueuer.PgQueuer.from_asyncpg_connection(await asyncpg.connect(**ADDRESS))

    async def keep_state(connection):
        """Spares the statement that the pool would send after each job."""

    pool = await asyncpg.create_pool(**ADDRESS, min_size=0, max_size=8, reset=keep_state)

    @app.entrypoint("sync")
    async def nothing(job):
        await asyncio.to_thread(mark, json.loads(job.payload)["n"])

    @app.entrypoint("async")
    async def nothing_async(job):
        mark(json.loads(job.payload)["n"])

    for kind in sys.argv[2:]:  # Only where it is raced, since one limit adds checks to every dequeue.
        app.entrypoint(kind, concurrency_limit=LIMITS[kind])(nothing_async)

    @app.entrypoint("orm")
    async def insert_row(job):
        body = json.loads(job.payload)
        mark(body["n"])
        await pool.execute("INSERT INTO bench_row (n, pad) VALUES ($1, $2)", body["n"], body["pad"])

    yield app


if __name__ == "__main__":
    uvloop.run(pgqueuer.run(worker, batch_size=int(sys.argv[1])))
