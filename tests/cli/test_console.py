"""What all subcommands share: errors, help, safe output and progress."""

import getpass
import io
import json

import pytest
from django.core.management import call_command

from django_plaxqueue import Message, acting_as, audit_entries, get_queue
from django_plaxqueue.management.commands.plaxqueue import SUBJECTS

NASTY = "a\x1b]0;title\x07\x9b2J\rb\u202ec\x7f"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_every_command_has_help(capsys):
    lines = [[*filter(None, [s.word]), name] for s in SUBJECTS for name, *_ in s.declared]
    assert len(lines) > 30
    for words in lines:
        with pytest.raises(SystemExit, match="0"):
            call_command("plaxqueue", *words, "--help")
        _usage, about, *rest = capsys.readouterr().out.split("\n\n")
        assert about.endswith("."), words
        assert "--json" in rest[-1]


def test_the_audit_log_names_the_user(cli):
    cli("send mail 1")
    assert audit_entries().data[0].actor == f"command {getpass.getuser()}"


def test_users_text_cannot_steer_the_terminal(cli):
    queue = get_queue("mail")
    with acting_as(NASTY):
        id = queue.send({NASTY: NASTY}, dedupe_key=NASTY, meta={"a": NASTY}).id
    queue.receive()[0].dead_letter(f"{NASTY}\n{NASTY}")
    for line in ("jobs mail", f"show {id}", "audit"):
        assert r"a\x1b]0;title\x07\x9b2J\rb\u202ec\x7f" in cli(line)
        assert (cli(line) + cli(f"{line} --json")).replace("\n", "").isprintable()
    assert cli.json(f"show {id}")["dedupe_key"] == NASTY
    assert cli.error(f"send mail --file '{NASTY}'").isprintable()


def test_a_table_shortens_a_long_body_and_show_does_not(cli):
    id = get_queue("mail").send("x" * 5000).id
    assert cli("jobs mail").endswith("xxx...\n")
    assert len(cli("jobs mail")) < 300
    assert "x" * 5000 in cli(f"show {id}")


@pytest.mark.parametrize("line", ["send mail --file -", "purge mail done", "primitive snapshot default"])
def test_progress_shows_only_on_a_terminal(cli, line):
    assert cli.run(line, stdin=b"1").err == ""
    result = cli.run(f"{line} --json", stdin=b"1", stderr=Terminal())
    assert "s)" in result.err
    assert result.err.endswith("\r\x1b[K")
    assert json.loads(result.out)


def test_with_json_an_error_is_json_too(cli):
    assert json.loads(cli.run("primitive pause nothing --json").out) == {
        "code": "not_found",
        "message": "There is no primitive 'nothing' in group 'default'.",
    }


@pytest.mark.parametrize(
    ("line", "database", "status", "cause"),
    [
        ("show 1 --settings tests.settings --no-color", {}, 1, "not_found: There is no job 1"),
        ("jobs mail --limit many", {}, 2, "--limit"),
        ("primitive", {}, 2, "required"),
        ("queues", {"NAME": "no_such_database"}, 1, "does not exist"),
        ("queues", {"NAME": "postgres"}, 1, "manage.py migrate"),
        ("queues", {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}, 1, "need PostgreSQL"),
    ],
)
def test_a_failure_is_one_line_and_an_exit_status(start, site_env, line, database, status, cause):
    site_env["TEST_SETTINGS"] = json.dumps({"DATABASES": {"default": database}})
    with start(line) as process:
        out, err = process.communicate()
    assert (process.returncode, out, err.count("\n")) == (status, "", 1)
    assert cause in err


def test_a_reader_that_leaves_early_causes_no_traceback(start):
    get_queue("mail").send_batch(Message("x" * 1000) for _ in range(1000))
    with start("jobs mail --limit 1000") as process:
        assert process.stdout.readline().split()[0] == "ID"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
