"""Making the tables large, by copying rows that the released code wrote to the queue "bulk"."""

from concurrent.futures import ThreadPoolExecutor

import psycopg

#: Which rows are copied, and each one's share of all the jobs.
COPIES = [
    ("plaxqueue_job", "status = 'done'", 0.80),
    ("plaxqueue_job", "status = 'dead' AND error_type <> 'cancelled'", 0.02),
    ("plaxqueue_job", "status = 'ready' AND NOT parked AND NOT is_task", 0.10),
    ("plaxqueue_job", "is_task", 0.06),
    ("plaxqueue_job", "parked", 0.02),
    ("plaxqueue_archived_job", "true", 0.02),
    ("plaxqueue_audit_entry", "action = 'send'", 0.10),
]
#: A copy gets a new id, and no key that only one job may have.
NOT_COPIED = {"id", "idempotency_key", "dedupe_key"}
ROWS_AT_ONCE = 250_000


def columns(connection, table):
    return [column.name for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description]


def grow(url, jobs):
    def copy(part):
        table, which, count = part
        with psycopg.connect(url) as connection:
            names = ", ".join(name for name in columns(connection, table) if name not in NOT_COPIED)
            added = connection.execute(f"""
                INSERT INTO {table} ({names}) SELECT {names}
                FROM (SELECT * FROM {table} WHERE queue = 'bulk' AND {which} ORDER BY id LIMIT 1) AS original,
                    generate_series(1, {count})""")
            assert added.rowcount == count, part

    parts = [
        (table, which, min(ROWS_AT_ONCE, round(jobs * share) - start))
        for table, which, share in COPIES
        for start in range(0, round(jobs * share), ROWS_AT_ONCE)
    ]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(copy, parts))


def digest(connection, names):
    """The number of bulk jobs, a sum over these columns of them, and the file that holds the table."""
    row = f"ROW({', '.join(names)})::text"
    query = f"SELECT count(*), sum(hashtext({row})), pg_relation_filenode('plaxqueue_job') FROM plaxqueue_job"
    return list(connection.execute(f"{query} WHERE queue = 'bulk'").fetchone())
