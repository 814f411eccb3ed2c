"""Upgrading a database that is in use."""

from io import StringIO

import pytest
from django.core.management import call_command
from django.db.migrations.recorder import MigrationRecorder

from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from tests.client.helpers import PATIENCE, bodies, sql, wait_for_blocked_statement

APP = "django_plaxqueue"
#: A keyed send, with only the columns of the first migration.
OLD_SEND = f"""
    WITH note AS (
        INSERT INTO plaxqueue_key_check (primitive_id, queue, concurrency_key, priority, due_at)
        VALUES ('{DEFAULT_PRIMITIVE}', 'emails', 'k', 0, now())
    )
    INSERT INTO plaxqueue_job (primitive_id, queue, body, concurrency_key, parked)
    VALUES ('{DEFAULT_PRIMITIVE}', 'emails', %s, 'k', true)"""
JOB_FILE = "SELECT pg_relation_filenode('plaxqueue_job')"
INDEXES = "SELECT indexrelid::regclass::text, indisvalid FROM pg_index ORDER BY 1"


def migrate(*target):
    call_command("migrate", APP, *target, verbosity=0)


@pytest.fixture
def first_schema(transactional_db):
    migrate("0001")
    yield
    migrate()


def test_migration_waits_for_an_open_transaction_and_lets_sends_through(first_schema, live, session):
    file = sql(JOB_FILE)
    slow = session().begin()
    slow.run(sql, OLD_SEND, "0")
    migrating = session().start(migrate)
    wait_for_blocked_statement()
    session().run(sql, OLD_SEND, "1")
    assert not migrating.done()
    slow.commit()
    migrating.result(PATIENCE)
    sql(OLD_SEND, "2")
    assert [bodies(live.take(10)) for _ in range(3)] == [[0], [1], [2]]
    assert sql(JOB_FILE) == file


def test_interrupted_migration_can_be_run_again(transactional_db):
    indexes = sql(INDEXES)
    MigrationRecorder.Migration.objects.filter(app=APP).exclude(name="0001_initial").delete()
    sql("ALTER TABLE plaxqueue_worker DROP COLUMN stalled")
    sql("UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'plaxqueue_schedule_due'::regclass")
    migrate()
    assert (sql(INDEXES), sql("SELECT stalled FROM plaxqueue_worker")) == (indexes, [])


def test_sqlmigrate_prints_the_migration(transactional_db):
    printed = call_command("sqlmigrate", APP, "0002", stdout=StringIO())
    assert all(part in printed for part in ("CREATE TABLE", "ADD COLUMN", "CREATE INDEX CONCURRENTLY"))
    assert printed.count("DROP INDEX") == 3  # Those of three keys, each after its successor is built.
