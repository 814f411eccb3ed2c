"""The app on other platforms and databases, and in a site's dumps."""

import io
import re
import sys

import pytest
from django.apps import apps
from django.core.management import call_command

from django_plaxqueue import Message, create_primitive
from django_plaxqueue.client.tokens import create_token
from tests.packages.conftest import environment, run_site
from tests.project.commands import run

FORMATS = ["json", "jsonl", "xml", "yaml"]


def test_everything_but_the_worker_needs_no_posix(database):
    run_site("without_posix", url=database)


def test_a_site_on_sqlite_checks_dumps_loads_and_flushes(tmp_path):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    program = f"""if True:
        import sys, django
        from django.core.management import call_command
        django.setup()
        call_command("migrate", verbosity=0)
        call_command("check", databases=["default"], stderr=sys.stdout)
        for format in {FORMATS}:
            for options in ([], ["--all"]):
                call_command("dumpdata", *options, format=format, output=f"dump.{{format}}")
            call_command("flush", interactive=False, inhibit_post_migrate=True)
            call_command("loaddata", f"dump.{{format}}")"""
    output = run(sys.executable, "-c", program, cwd=tmp_path, env=environment(DATABASES={"default": sqlite}))
    assert output.count("Installed") == len(FORMATS)
    assert re.findall(r"\((\w+\.[EW]\d+)\)", output) == ["plaxqueue.W001"]


def dump(format="json"):
    call_command("dumpdata", "django_plaxqueue", format=format, stdout=(out := io.StringIO()))
    return out.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_a_dump_loads_again(transactional_db, tmp_path, format):
    jobs = create_primitive("jobs")
    queue, bodies = jobs.queue("emails"), [{"z": 1e22, "a": "<\0&é>"}, None, "null", " text ", [], 10**30]
    queue.configure(rate="100/1s")
    queue.send_batch(Message(n, meta={"n": n}, concurrency_key=n) for n in range(3))
    done, dead, archived = queue.receive(3)
    done.ack([1]), dead.dead_letter(ValueError("no")), archived.archive()
    queue.send_batch(Message(body) for body in bodies)
    jobs.topics.subscribe("news", "emails")
    jobs.snapshot("one")
    create_token(topics=["a", "b"])
    before = dump()

    (file := tmp_path / f"dump.{format}").write_text(dump(format))
    call_command("flush", interactive=False, verbosity=0)
    assert not any(model.objects.exists() for model in apps.get_app_config("django_plaxqueue").get_models())
    call_command("loaddata", file, verbosity=0)
    assert dump() == before
    assert repr([job.body for job in queue.take(10)]) == repr(bodies)
    assert not queue.send("next").duplicate


def test_a_dump_with_arrays_as_json_lists_loads(db, tmp_path):
    (file := tmp_path / "dump.json").write_text(
        '[{"model": "django_plaxqueue.auditentry", "pk": 1, "fields": '
        '{"at": "2030-01-01T00:00:00Z", "actor": "code", "action": "send", "job_ids": [1, 2]}}]'
    )
    call_command("loaddata", file, verbosity=0)
    assert apps.get_model("django_plaxqueue.AuditEntry").objects.get().job_ids == [1, 2]
