"""The migration by itself. test_upgrade.py runs it on a database that is in use."""

from io import StringIO

from django.core.management import call_command
from django.db.migrations.recorder import MigrationRecorder

from tests.upgrade.conftest import migrate
from tests.worker.jobs import sql

APP = "django_plaxqueue"
INDEXES = "SELECT indexrelid::regclass::text, indexrelid FROM pg_index WHERE indisvalid"


def test_a_second_run_makes_only_what_is_missing(transactional_db):
    before = dict(sql(INDEXES))
    MigrationRecorder.Migration.objects.filter(app=APP).exclude(name="0001_initial").delete()
    sql("ALTER TABLE plaxqueue_worker DROP COLUMN stalled")
    sql("UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'plaxqueue_schedule_due'::regclass")
    migrate()
    after = dict(sql(INDEXES))
    assert after.keys() == before.keys()
    assert [name for name in after if after[name] != before[name]] == ["plaxqueue_schedule_due"]
    assert sql("SELECT stalled FROM plaxqueue_worker") == []


def test_sqlmigrate_prints_the_migration(transactional_db):
    printed = call_command("sqlmigrate", APP, "0002", stdout=StringIO())
    assert all(part in printed for part in ("CREATE TABLE", "ADD COLUMN", "CREATE INDEX CONCURRENTLY"))
    assert printed.count("DROP INDEX") == 3  # Those of three keys, each after its successor is built.
