from datetime import timedelta
from functools import partialmethod

import pytest
from django.utils import timezone

from django_plaxqueue import Message, create_primitive, get_queue
from django_plaxqueue.client.selection import Selection
from django_plaxqueue.models import Job

mail = get_queue("mail")


def kill(count, error="no", **options):
    mail.send_batch(Message(n, **options) for n in range(count))
    jobs = mail.receive(count)
    for job in jobs:
        job.dead_letter(error)
    return [job.id for job in jobs]


def statuses():
    return [job.status for job in mail.jobs().data]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(Selection, "step", partialmethod(Selection.step, limit=2))


def test_queues_is_an_aligned_table(cli):
    assert cli("queues") == "No queues.\n"
    kill(1)
    get_queue("notifications").send_batch(Message(n, delay="1h") for n in range(120))
    cli("hold mail")
    assert cli("queues").splitlines() == [
        "QUEUE          READY  DELAYED  LEASED  DONE  DEAD  OLDEST READY AT  HELD",
        "mail               0        0       0     0     1  -                yes",
        "notifications    120      120       0     0     0  -                no",
    ]


def test_jobs_pages_and_never_shows_a_receipt(cli):
    dead = kill(3)
    mail.send({"z": 10**30, "a": "é"})
    [leased] = mail.receive()
    first = cli.json("jobs mail --status dead --limit 2")
    assert (
        cli.run("jobs mail --status dead --limit 2").err == f"There are more: add --after={first['next']}\n"
    )
    last = cli.json(f"jobs mail --status dead --after={first['next']}")
    assert ([job["id"] for job in first["data"] + last["data"]], last["next"]) == (dead, None)
    assert cli.json(f"show {leased.id}")["body"] == leased.body
    for line in ("jobs mail", "jobs mail --json", f"show {leased.id}", f"show {leased.id} --json"):
        assert str(10**30) in cli(line)
        assert leased.receipt.partition(".")[2] not in cli(line)


def test_show_finds_a_job_in_any_primitive_with_its_errors(cli):
    queue = create_primitive("jobs", group="g").queue("mail")
    id = queue.send([]).id
    queue.receive()[0].retry(delay=0, error="first\nOSError: down")
    queue.receive()[0].dead_letter("second")
    shown = [" ".join(line.split()) for line in cli(f"show {id}").splitlines()]
    assert {"primitive g/jobs", "status dead", "body []", "first", "OSError: down", "second"} <= set(shown)
    assert cli.json(f"show {id} --primitive jobs --group g")["queue"] == "mail"
    for words in (f"{id} --group other", f"{id} --primitive default", f"{id + 1}"):
        assert cli.error(f"show {words}").startswith("not_found: ")


def test_requeue_by_id_is_all_or_nothing(cli):
    first, second = kill(2)
    assert cli.error(f"requeue mail {first} {second + 1}").startswith("not_found: ")
    assert statuses() == ["dead", "dead"]
    assert cli(f"requeue mail {second} {first} {first}") == "Requeued 2 jobs.\n"
    assert statuses() == ["ready", "ready"]


def test_requeue_all_dead_with_a_filter_and_a_taken_key(cli):
    kill(5, OSError("down"))
    kill(1, dedupe_key="k")
    kill(1)
    mail.send(1, dedupe_key="k")
    error_type = mail.jobs("dead").data[0].error_type
    assert cli.json("requeue mail --all-dead --task other") == {"requeued": 0, "skipped": 0, "cancelled": 0}
    assert cli.json(f"requeue mail --all-dead --error-type {error_type} --spread 9999d")["requeued"] == 5
    assert mail.count().visible == 1
    assert cli("requeue mail --all-dead").startswith("Requeued 1 job. Left 1 dead, ")


def test_requeue_all_dead_counts_cancelled_jobs_and_can_skip_them(cli):
    kill(1)
    kill(1, OSError("down"))
    for key in ("free", "also free", "taken"):
        mail.cancel(mail.send(0, dedupe_key=key).id)
    mail.send(0, dedupe_key="taken")
    counts = cli.json("requeue mail --all-dead --skip-cancelled")
    assert counts == {"requeued": 2, "skipped": 0, "cancelled": 0}
    assert statuses() == ["ready", "ready", "dead", "dead", "dead", "ready"]
    assert cli("requeue mail --all-dead").startswith("Requeued 2 jobs. Of those, 2 had been cancelled. ")


@pytest.mark.parametrize(
    "line",
    [
        "requeue mail",
        "requeue mail 1 --all-dead",
        "requeue mail 1 --spread 5m",
        "requeue mail 1 --skip-cancelled",
        "discard mail 1 --older-than 7d --noinput",
        "purge mail dead --older-than 7 --noinput",
        "purge mail dead --older-than '' --noinput",
        "hold mail --for 5",
        "limits mail --rate fast",
        "jobs mail --limit 0",
        "jobs mail --after x",
    ],
)
def test_an_unclear_request_changes_nothing(cli, line):
    kill(1)
    assert cli.error(line).startswith("invalid_argument: ")
    assert statuses() == ["dead"]


def test_purge_takes_only_what_it_counted(cli, monkeypatch):
    old = kill(5)[:3]
    Job.objects.filter(id__in=old).update(completed_at=timezone.now() - timedelta(days=8))
    result = cli.run("purge mail dead --older-than 7d", stdin=b"Y\n")
    assert (result.err.partition(".")[0], result.out) == (
        "This deletes 3 dead jobs from mail",
        "Purged 3 jobs.\n",
    )
    monkeypatch.setattr("builtins.input", lambda: kill(1) and "yes")
    assert cli.json("purge mail dead") == {"purged": 2}
    assert statuses() == ["dead"]


def test_cancel_and_discard(cli):
    ids = " ".join(str(sent.id) for sent in mail.send_batch([Message(1), Message(2)]))
    mail.receive()
    assert "is leased" in cli.error(f"discard mail {ids} --noinput")
    assert cli.json(f"cancel mail {ids}") == {"cancelled": 2}
    assert [job.last_error for job in mail.jobs("dead").data] == ["cancelled"] * 2
    assert cli.json(f"discard mail {ids} --noinput") == {"discarded": 2}
    assert statuses() == []


def test_the_archive_and_replay(cli):
    mail.send("hello")
    mail.receive()[0].archive()
    assert '"hello"' in cli("archived mail")
    [entry] = cli.json("archived mail")["data"]
    assert mail.get(cli(f"replay mail {entry['id']}").strip()).body == "hello"


def test_hold_release_and_limits(cli, settings):
    settings.PLAXQUEUE = {"QUEUES": {"mail": {"rate": "5/1s"}}}
    mail.send(1)
    assert cli.json("hold mail --for 10m")["held_until"] == mail.settings().held_until.isoformat()
    assert mail.receive() == []
    cli("release mail")
    assert len(mail.receive()) == 1

    def limits(words):
        found = cli.json(f"limits mail {words}")
        return found["max_in_flight"], found["rate"]

    assert limits("") == (None, "5/1s")
    assert limits("--max-in-flight 3") == (3, "5/1s")
    assert limits("--rate none") == (3, None)
    assert limits("--max-in-flight None --rate 9/1m") == (None, "9/1m")
    assert limits("--reset") == (None, "5/1s")
