"""The harness's own connection to the database of the system being measured."""

import contextlib
import functools
import os

import psutil
import psycopg
from psycopg.conninfo import conninfo_to_dict

PARAMETERS = conninfo_to_dict(os.environ["BENCH_DATABASE"])


def connect():
    return psycopg.connect(**PARAMETERS, autocommit=True, prepare_threshold=None)


_shared = functools.cache(connect)


def sql(statement, parameters=None):
    """Run a statement and return its first value, if it has one."""
    cursor = _shared().execute(statement, parameters)
    row = cursor.fetchone() if cursor.description else None
    return row[0] if row else None


def upkeep_seconds():
    """The processor time that the server has spent on no client: vacuum and checkpoints, mostly."""
    server = psutil.Process(sql("SELECT pg_backend_pid()")).parent()
    total = sum(server.cpu_times()[2:4])  # Of the children that have ended, as each vacuum does.
    for pid in sql("SELECT array_agg(pid) FROM pg_stat_activity WHERE backend_type <> 'client backend'"):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(psutil.Process(pid).cpu_times()[:2])
    return total


def truncate(*tables):
    # One at a time: holding several locks could deadlock with an idle worker's poll. A cascade still can.
    waiting = list(tables)
    while waiting:
        with contextlib.suppress(psycopg.errors.DeadlockDetected):
            sql(f"TRUNCATE {waiting[0]} CASCADE")
            del waiting[0]
