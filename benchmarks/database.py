"""The harness's own connection to the database of the system being measured."""

import functools
import os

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


def truncate(*tables):
    # One at a time: holding several locks could deadlock with an idle worker's poll.
    for table in tables:
        sql(f"TRUNCATE {table} CASCADE")
