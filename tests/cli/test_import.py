"""What the admin exports, `plaxqueue import` puts back."""

import json

import pytest

from django_plaxqueue import Message, create_primitive, drain, get_queue, models
from tests.admin.support import Operator, kill, statuses
from tests.tasks.conftest import our_backend  # noqa: F401
from tests.tasks.declared import calls, echo

mail = get_queue("mail")
KEPT = """primitive_id queue body meta task is_task priority max_attempts
    tenant idempotency_key dedupe_key concurrency_key"""


@pytest.fixture
def export(admin_client):
    operator = Operator(admin_client)
    return lambda: operator.confirm(operator.open("deadletter_export")).getvalue()


def stored():
    return sorted(json.dumps(row, default=str) for row in models.Job.objects.values_list(*KEPT.split()))


def test_jobs_of_many_queues_come_back_whole_after_a_discard(cli, export):
    mail.send_batch(map(Message, [None, "line\nbreak\r\0\u2028é", {"z": 1e22, "a": 10**30}]))
    for job in mail.receive(10):
        job.dead_letter(KeyError("user"))
    kill(mail, meta={"trace": 7}, idempotency_key="i", concurrency_key="c", tenant="acme", max_attempts=None)
    kill(create_primitive("jobs", group="team").queue("inbox"), dedupe_key="d", max_attempts=3)
    kill("search", debounce_key="doc")
    get_queue("default").cancel(echo.enqueue("again").id)
    before, file = stored(), export()
    first = next(job for job in map(json.loads, file.splitlines()) if job["queue"] == "mail")
    assert (first["error_type"], first["last_error"]) == ("builtins.KeyError", "KeyError: 'user'")

    models.Job.objects.all().delete()
    assert cli("import -", stdin=file) == "Sent 7 jobs.\n"
    assert (stored(), set(statuses().values())) == (before, {"ready"})
    drain("default")
    assert calls == [("again",)]


def test_a_job_whose_key_is_still_taken_is_reported(cli, export):
    kill(mail, idempotency_key="i"), kill(mail)
    assert cli.json("import -", stdin=export()) == {"sent": 1, "duplicates": 1}


def test_jobs_can_go_somewhere_else(cli, export):
    kill(mail), kill("other")
    copy = create_primitive("jobs", group="team")
    cli("import - --group team --primitive jobs --queue retry", stdin=export())
    assert copy.queue("retry").count().visible == 2


def test_an_export_is_not_taken_for_a_file_of_bodies(cli, export):
    kill(mail)
    assert "Use `plaxqueue import`" in cli.error("send mail --file -", stdin=export())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"to": "sam"}, "use `send QUEUE --file`"),
        ([1], "use `send QUEUE --file`"),
        ({"queue": "a b", "body": 1}, "A queue name is"),
        ({"queue": "a", "body": 1, "primitive": "gone"}, "no primitive 'gone'"),
        ({"queue": "a", "body": 1, "priority": "high"}, "priority must be"),
        ({"queue": "a", "body": 1, "prority": 1}, "no field 'prority'"),
        ({"queue": "a", "body": 1, "meta": 1}, "meta must be"),
        ({"queue": "a", "body": 1, "task": "t"}, "The body of a task"),
        ({"queue": "a", "body": 1, "task": 5}, "task must be"),
        ({"queue": "a", "body": {"args": [], "kwargs": {}}, "task": "t", "lease": "x"}, "lease must be"),
        ({"queue": "a", "body": 1, "plaxqueue_export": 2}, "this release reads 1"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_sent(cli, monkeypatch, line, cause):
    monkeypatch.setattr("django_plaxqueue.cli.files.BATCH_SIZE", 1)
    error = cli.error("import -", stdin=f'{{"queue": "a", "body": 1}}\n{json.dumps(line)}'.encode())
    assert "Line 2 is refused" in error
    assert cause in error
    assert statuses() == {}
