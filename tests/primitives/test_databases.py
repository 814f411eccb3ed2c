import json

import pytest
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from django_plaxqueue import audit_entries, create_primitive, get_primitive, list_primitives
from django_plaxqueue.errors import NotFound
from tests.primitives.helpers import fill, start_script
from tests.settings import database

both = pytest.mark.django_db(databases=["default", "other"])


@both
def test_using_keeps_everything_on_one_alias():
    here = create_primitive("jobs")
    here.topics.subscribe("news", "inbox")
    with CaptureQueriesContext(connections["default"]) as queries:
        there = create_primitive("jobs", using="other")
        fill(there)
        there.topics.subscribe("news", "inbox")
        assert there.topics.publish("news", 1).delivered == 1
        there.snapshot("s")
        assert there.preview_restore("s").restored == there.restore("s") == 9
        copy = there.fork("copy")
        assert copy.queues() == get_primitive("jobs", using="other").queues()
        get_primitive(using="other").pause()
        assert [each.paused for each in list_primitives(using="other") if each.count()] == [
            False,
            True,
            False,
        ]
        there.delete()
        assert audit_entries(using="other").data[0].action == "delete_primitive"
    assert len(queries) == 0
    assert (here.queues(), get_primitive().paused) == ([], False)
    with pytest.raises(NotFound):
        get_primitive(id=copy.id).info()


@both
def test_a_publish_joins_the_transaction_of_its_own_alias():
    there = get_primitive(using="other")
    there.topics.subscribe("news", "inbox")
    for alias in ("default", "other"):
        with transaction.atomic(alias):
            there.topics.publish("news", alias)
            transaction.set_rollback(True, alias)
    assert [job.body["body"] for job in there.queue("inbox").take(10)] == ["default"]


def test_sqlite_as_default_and_a_replica_for_reads(site_env, observer, tmp_path):
    observer.execute("CREATE DATABASE plaxqueue_apart")
    queues = database(site_env["DATABASE_URL"]) | {"NAME": "plaxqueue_apart"}
    site_env["TEST_SETTINGS"] = json.dumps(
        {
            "DATABASE_ROUTERS": ["tests.primitives.routers.QueuesApart"],
            "DATABASES": {
                "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "site.sqlite3")},
                "queues": queues,
                "replica": queues | {"NAME": "any use of this fails"},
            },
        }
    )
    code = """
        import io
        from django.core.management import call_command
        from django.db import connections
        from django.test.utils import CaptureQueriesContext
        from tests.primitives.helpers import fill

        for alias in ("default", "queues"):
            call_command("migrate", database=alias, verbosity=0)
        print([name for name in connections["default"].introspection.table_names() if "plaxqueue" in name])

        with CaptureQueriesContext(connections["default"]) as queries:
            jobs = create_primitive("jobs")
            fill(jobs)
            jobs.topics.subscribe("news", "inbox")
            get_primitive().topics.publish("news", 1)
            jobs.snapshot("s")
            jobs.pause()
            jobs.preview_restore("s"), jobs.restore("s"), jobs.snapshots(), jobs.topics.subscriptions()
            jobs.resume()
            copy = jobs.fork("copy")
            jobs.delete()
            for line in (
                "primitive list", "queues --primitive copy", "jobs mail --primitive copy", "show 10",
                "requeue mail --all-dead --primitive copy", "purge mail done --noinput --primitive copy",
                "audit --group default", "workers", "token list", "schedule list",
            ):
                call_command("plaxqueue", *line.split(), stdout=io.StringIO())

            @handler("mail")
            def send_mail(job):
                return job.body

            sent = get_queue("mail").send("hello")
            drain("mail")
            print(tuple(copy.count()), get_queue("mail").get(sent.id).result)
        print(len(queries))
    """
    try:
        with start_script(code, site_env) as process:
            assert process.communicate()[0].splitlines() == ["[]", "(7, 0) hello", "0"]
    finally:
        observer.execute("DROP DATABASE plaxqueue_apart WITH (FORCE)")
