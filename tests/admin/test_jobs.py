"""Finding and reading jobs, and acting on single ones."""

import json

import pytest

from django_plaxqueue import Message, get_queue, models
from django_plaxqueue.admin import screen
from tests.admin.support import age, finish, kill, links, statuses, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")
MARKUP = '<img src=x onerror="alert(1)">'


def hide_secrets(value):
    return {key: "***" if key == "secret" else each for key, each in value.items()}


def test_paging_gives_each_job_once_and_in_order(operator):
    dead = kill("a", count=30) + kill("b", count=30)
    ready = [sent.id for sent in emails.send_batch(Message(n, priority=n % 3) for n in range(60))]
    keyed = [sent.id for sent in emails.send_batch(Message(n, concurrency_key="k") for n in range(60))]
    delayed = [emails.send(0, delay="1h").id]

    assert operator.listed(status="dead") == dead[::-1]
    assert operator.listed(status="dead", queue="a") == dead[29::-1]
    assert operator.listed(error="builtins.TimeoutError", task="") == dead[::-1]
    assert operator.listed(status="ready") == ready + keyed
    assert operator.listed(status="delayed") == delayed
    assert operator.listed() == ready + keyed + delayed + dead[::-1]


def test_search_finds_ids_keys_and_tasks_beyond_the_first_window(operator, monkeypatch):
    monkeypatch.setattr(screen, "WINDOWS", (3, 4))
    [by_task] = kill(task="shop.tasks.ship_order")
    [by_dedupe] = finish(emails, "ack", dedupe_key="pr-1")
    [by_key] = finish(emails, "ack", idempotency_key="welcome-7")
    by_concurrency = [emails.send(n, concurrency_key="account-7").id for n in range(2)]
    emails.send_batch(Message(n) for n in range(10))

    assert operator.listed(q="ship_order") == [by_task]
    assert operator.listed(q="pr-1") == [by_dedupe]
    assert sorted(operator.listed(q="account-7")) == by_concurrency
    assert operator.listed(q="welcome-7") == [by_key]
    assert operator.listed(q="welcome-7", status="dead") == []
    for q in ("welcome-7", by_key):
        assert [job.id for job, _ in operator.open("job_changelist", q=q).context["rows"]] == [by_key]


def test_a_page_shows_the_body_each_attempt_the_result_and_the_audit_entries(operator):
    id = emails.send({"z": 10**30, "a": ["é"]}).id
    for error in (ValueError("first try"), KeyError("second try")):
        emails.receive()[0].retry(delay=0, error=error)
    [job] = emails.receive()
    job.progress(40, 100, "resizing")
    assert '<progress value="40" max="100">' in operator.open("job_change", id).text
    assert "40 / 100 resizing" in operator.read("job_changelist", status="leased")
    job.ack({"sent": True})
    age(models.AuditEntry, 60, "at")
    age(models.Job, 60, "created_at", "updated_at")
    kill()

    page = operator.open("job_change", id)
    for part in (f'{{ "z": {10**30}, "a": [ "é" ] }}', "first try", "second try", '"sent": true'):
        assert part in text(page)
    assert url("auditentry_changelist", job=id) in links(page)
    entries = [entry for entry, _ in operator.open("auditentry_changelist", job=id).context["rows"]]
    assert entries == sorted(entries, key=lambda entry: -entry.id)
    assert len(entries) == 7


def test_markup_stays_text(operator):
    body = {MARKUP: MARKUP}
    [id] = kill(error=MARKUP, body=body, task=MARKUP, idempotency_key=MARKUP, meta=body)
    finish(emails, "archive", body=body)
    emails.send(1)
    emails.receive()[0].progress(1, 2, MARKUP)
    pages = [operator.open(f"{name}_changelist") for name in ("job", "deadletter", "archivedjob")]
    pages += [operator.open("job_change", id), operator.open("job_mend", id=id)]
    pages += [operator.open("job_changelist", q=MARKUP), operator.open("deadletter_replay", task=MARKUP)]
    for page in pages:
        assert "<img src=x" not in page.text
        assert "&lt;img src=x" in page.text


def test_redaction_covers_all_but_mending_and_exporting(operator, settings):
    settings.PLAXQUEUE = {"REDACT": f"{__name__}.hide_secrets"}
    body = {"secret": "hunter2", "to": "sam"}
    [dead], [done] = kill(body=body), finish(emails, "ack", body, body=body)
    finish(emails, "archive", body=body)
    [odd] = finish(emails, "ack", body=["hunter2"])

    pages = [("job_change", dead), ("job_change", done), ("job_changelist",), ("archivedjob_changelist",)]
    for page in pages:
        assert "hunter2" not in operator.read(*page)
        assert "***" in operator.read(*page)
    assert "the REDACT function failed" in operator.read("job_change", odd)
    assert "hunter2" in operator.read("job_mend", id=dead)
    assert json.loads(operator.confirm(operator.open("deadletter_export")).getvalue())["body"] == body


def test_mending_checks_the_body_and_keeps_what_was_typed(operator):
    [id] = kill()
    refused = operator.do("job_mend", {"body": '{"to": sam}'}, id=id)
    assert "not valid JSON" in refused
    assert '{"to": sam}' in refused
    assert "not JSON" in operator.do("job_mend", {"body": "NaN"}, id=id)
    assert statuses() == {id: "dead"}

    operator.do("job_mend", {"body": '{\r\n"to": "sam"}'}, id=id)
    assert emails.receive()[0].body == {"to": "sam"}


def test_cancel_and_discard_leave_a_job_that_has_moved_on(operator):
    running, finishing, waiting = (emails.send(n).id for n in range(3))
    _, job = emails.receive(max=2)
    page = operator.open("job_cancel", id=[running, finishing])
    assert "Cancel 2 jobs?" in text(page)
    job.ack()
    assert "Cancelled 1 job." in text(operator.confirm(page))
    assert "Discarded 1 job." in operator.do("job_discard", id=[running, waiting])
    assert statuses() == {running: "dead", finishing: "done"}


def test_a_task_whose_function_is_gone(operator):
    [dead] = kill(task="no.such.function")
    ready = emails.send({"args": [], "kwargs": {}}).id
    models.Job.objects.update(task="no.such.function", is_task=True)
    assert operator.listed(q="no.such.function") == [ready, dead]
    assert "no.such.function" in operator.read("job_change", ready)
    operator.do("job_discard", id=ready)
    operator.do("deadletter_discard", id=dead)
    assert statuses() == {}


def test_the_archive_pages_and_replays(operator):
    finish("a", "archive", count=30)
    finish("b", "archive", count=30)
    ids = operator.listed("archivedjob_changelist")
    assert ids == list(models.ArchivedJob.objects.order_by("-id").values_list("id", flat=True))
    assert operator.listed("archivedjob_changelist", queue="a") == ids[30:]
    assert "Sent 2 new jobs." in operator.do("archivedjob_replay", id=ids[:2])
    assert [job.body for job in get_queue("b").receive(max=5)] == [{"n": 28}, {"n": 29}]


def test_a_results_id_opens_and_finds_its_job(operator):
    id = emails.send(1).id
    models.Job.objects.update(result_secret="a" * 32)
    right, wrong = f"{id}-{'a' * 32}", f"{id}-{'b' * 32}"
    assert f"Job {id}" in operator.read("job_change", right)
    assert operator.client.get(url("job_change", wrong)).status_code == 404
    assert (operator.listed(q=right), operator.listed(q=wrong)) == ([id], [])
