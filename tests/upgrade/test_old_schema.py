"""New code on the released schema says in one line to run `migrate`."""

import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command
from django.db import ProgrammingError
from django.db.migrations.recorder import MigrationRecorder
from mcp import StdioServerParameters

from django_plaxqueue import Message, get_queue
from django_plaxqueue.admin.screen import SCREENS
from django_plaxqueue.client.health import problems
from django_plaxqueue.client.tokens import create_token
from django_plaxqueue.errors import NotMigrated
from django_plaxqueue.store.db import migrated
from tests.admin.support import text, url
from tests.remote.agent import connected
from tests.remote.servers import EMAILS, environment
from tests.tasks.declared import echo
from tests.tasks.site import TASKS
from tests.worker.jobs import sql

ADVICE = "Run `manage.py migrate`"
emails = get_queue("emails")


def test_calls_and_commands_say_to_migrate(first_schema, settings):
    settings.TASKS = TASKS
    calls = [
        lambda: emails.send(1, expires="1h"),
        lambda: emails.send_batch([Message(1), Message(2, tenant="acme")]),
        lambda: echo.enqueue(1),
        lambda: echo.get_result("1"),
        lambda: emails.get(1),
        emails.receive,
        emails.jobs,
        problems,
    ]
    for call in calls:
        with pytest.raises(NotMigrated, match=rf"\A{ADVICE}.*\Z"):
            call()
    # A send that needs nothing new is not lost.
    assert [(emails.send(1).id,)] == sql("SELECT id FROM plaxqueue_job")

    for line in ("send emails 1 --tenant acme", "jobs emails", "health", "health --worker"):
        with pytest.raises(CommandError, match=rf"\Anot_migrated: {ADVICE}.*\Z"):
            call_command("plaxqueue", *line.split())
    command = [sys.executable, "-m", "django", "runqueueworker"]
    env = environment("worker", TASKS=TASKS)
    worker = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    [line] = worker.stderr.splitlines()
    assert (worker.returncode, ADVICE in line) == (1, True)


def test_screens_and_remote_calls_say_to_migrate(first_schema, admin_client, client, settings):
    pages = {name: admin_client.get(url(name)) for name in SCREENS if name.endswith("changelist")}
    refused = {name for name, page in pages.items() if page.status_code != 200}
    assert refused >= {"overview_changelist", "deadletter_changelist", "worker_changelist"}
    assert {(pages[name].status_code, ADVICE in text(pages[name])) for name in refused} == {(503, True)}

    settings.ROOT_URLCONF = "tests.remote.site"
    headers = {"Authorization": f"Bearer {create_token()[1]}"}
    response = client.post(
        f"/queues/{EMAILS}/send", {"body": 1, "tenant": "acme"}, "application/json", headers=headers
    )
    assert response.status_code == 503
    assert response.json()["code"] == "not_migrated"
    assert response.json()["message"].startswith(ADVICE)

    arguments = ["-m", "django", "plaxqueue", "mcp"]
    with connected(
        StdioServerParameters(command=sys.executable, args=arguments, env=environment("mcp"))
    ) as agent:
        said = agent.refusal("queue_receive", primitive="default", queue="emails")
    assert said.startswith(f"not_migrated: {ADVICE}")


def test_a_migration_that_has_not_built_its_indexes_counts_as_not_run(db):
    MigrationRecorder.Migration.objects.filter(name=migrated.LATEST).delete()
    with pytest.raises(NotMigrated, match="has not been applied"):
        problems()


def test_a_send_that_only_the_old_index_refuses_says_to_migrate(db):
    MigrationRecorder.Migration.objects.filter(name=migrated.LATEST).delete()
    sql("CREATE UNIQUE INDEX ON plaxqueue_job (idempotency_key, primitive_id, queue)")
    first = emails.send(1, idempotency_key="k", tenant="acme")
    assert emails.send(1, idempotency_key="k", tenant="acme") == (first.id, True)
    with pytest.raises(NotMigrated):
        emails.send(1, idempotency_key="k", tenant="other")
    with pytest.raises(NotMigrated):
        emails.send_batch([Message(1), Message(1, idempotency_key="k", tenant="other")])


def test_a_role_need_not_read_the_record_of_migrations(db):
    MigrationRecorder.Migration.objects.filter(name=migrated.LATEST).delete()
    sql("CREATE ROLE without_grants; SET LOCAL ROLE without_grants")
    assert migrated.require("default") is None


def test_a_broken_trigger_of_the_site_is_not_taken_for_an_old_schema(db):
    sql("""
        CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM nowhere; END';
        CREATE TRIGGER broken BEFORE INSERT ON plaxqueue_job FOR EACH ROW EXECUTE FUNCTION broken()""")
    with pytest.raises(ProgrammingError, match=r'^relation "nowhere"'):
        emails.send(1)
