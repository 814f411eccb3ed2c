import json
import signal
import tracemalloc
from datetime import UTC, datetime

import pytest
from django.db import connection

from django_plaxqueue import get_queue
from django_plaxqueue.models import Job
from tests.waiting import wait_until

mail = get_queue("mail")
BODIES = [{"to": "Zoë", "n": 10**30}, "a\u2028b\x85c", None, [1.5]]
CLEAN = "".join(json.dumps(body, ensure_ascii=False) + "\n" for body in BODIES)


def bodies():
    return [job.body for job in mail.jobs(limit=1000).data]


def test_send_prints_the_id_and_passes_its_options(cli):
    line = """send mail '{"to": 1}' --priority -3 --max-attempts none --meta '{"t": 7}' --dedupe-key d"""
    job = mail.get(cli(f"{line} --concurrency-key c --run-at 2030-01-31T10:00+01:00").strip())
    assert (job.body, job.priority, job.max_attempts, job.meta) == ({"to": 1}, -3, None, {"t": 7})
    assert (job.concurrency_key, job.run_at) == ("c", datetime(2030, 1, 31, 9, tzinfo=UTC))
    assert cli.json(line) == {"id": job.id, "duplicate": True}
    assert "Nothing was sent" in cli.run(line).err
    delayed = mail.get(cli.json("send mail --delay 5m null --idempotency-key i")["id"])
    assert (delayed.body, (delayed.run_at - delayed.created_at).seconds) == (None, 300)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "either a body or --file"),
        ("1 --file -", "either a body or --file"),
        ("hello", "not valid JSON"),
        ("NaN", "NaN"),
        ("1 --delay 5", "with a unit"),
        ("1 --run-at 2030-01-31", "no time zone"),
        ("1 --run-at tomorrow", "is not a time"),
        ("1 --max-attempts x", "neither a whole number"),
        ("1 --meta 1", "meta must be a dict"),
        (f"'\"{'x' * 65_535}\"'", "body_too_large: "),
        ("--file - --dedupe-key k", "every line but the first"),
        ("--file - --priority 101", "invalid_argument: priority"),
        ("--file - --encoding rot13", "not a text encoding"),
        ("--file missing.jsonl", "Cannot read missing.jsonl: No such file"),
        ("--file .", "Is a directory"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_send_names_its_cause(cli, words, cause):
    assert cause in cli.error(f"send mail {words}", stdin=b"1\n2\n")
    assert bodies() == []


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-16"),
        (CLEAN.rstrip("\n"), "utf-8"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("\n" + CLEAN.replace("\n", " \t\n\n  "), "utf-8"),
        ("\ufeff" + CLEAN.replace("\n", "\n\ufeff"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it(cli, tmp_path, text, encoding):
    path = tmp_path / "jobs.jsonl"
    path.write_bytes(text.encode(encoding))
    assert cli(f"send mail --file {path} --encoding {encoding}") == "Sent 4 jobs.\n"
    assert cli.json(f"send mail --file - --encoding {encoding}", stdin=path.read_bytes()) == {"sent": 4}
    assert bodies() == BODIES * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": }', "Expecting value: column 7"),
        (b"1 2", "Extra data"),
        (b"[", "Each line must be one whole JSON value"),
        (b"Infinity", "infinity"),
        (b'"\\ud800"', "lone surrogate"),
        ('"Zoë"'.encode("cp1252"), "--encoding"),
        (b"[" * 5000 + b"]" * 5000, "nested"),
        (b'"' + b"x" * 65_535 + b'"', "65537 bytes"),
        (b"1" * 2_000_000, "on a line of its own"),
    ],
    ids=range(9),
)
def test_a_bad_line_is_named_and_nothing_is_sent(cli, monkeypatch, line, cause):
    monkeypatch.setattr("django_plaxqueue.cli.files.BATCH_SIZE", 1)
    message = cli.error("send mail --file -", stdin=b"1\n\n2\n" + line + b"\n3\n")
    assert "Line 4 " in message
    assert cause in message
    assert bodies() == []


def test_utf_16_is_not_misread(cli):
    assert "--encoding utf-16" in cli.error("send mail --file -", stdin=CLEAN.encode("utf-16"))
    assert "Line 1 " in cli.error("send mail --file -", stdin=CLEAN.encode("utf-16-le"))


def test_a_large_file_is_sent_in_order_with_flat_memory(cli, settings, tmp_path):
    settings.DEBUG = True
    path = tmp_path / "jobs.jsonl"
    path.write_text("".join(f'[{n},"{"x" * 50_000}"]\n' for n in range(800)))
    tracemalloc.start()
    try:
        cli(f"send mail --file {path} --priority 2")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert [(job.body[0], job.priority) for job in mail.jobs(limit=1000).data] == [(n, 2) for n in range(800)]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_send_that_is_stopped_halfway_sends_nothing(start, how):
    def has_written():
        with connection.cursor() as cursor:
            cursor.execute("""
                SELECT FROM pg_stat_activity WHERE datname = current_database()
                AND state = 'idle in transaction' AND backend_xid IS NOT NULL""")
            return cursor.rowcount

    # A shell starts a background job with SIGINT ignored, and that would be passed on.
    with start(
        "send mail --file -", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        print("1\n" * 12_000, file=process.stdin, flush=True)
        wait_until(has_written)
        process.send_signal(how)
        assert process.wait() == {signal.SIGINT: 130, signal.SIGKILL: -9}[how]
        assert process.stderr.read() == ("CommandError: Interrupted.\n" if how == signal.SIGINT else "")
    wait_until(lambda: not has_written())
    assert not Job.objects.exists()
