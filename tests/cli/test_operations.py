"""audit, workers, health, schedule and token"""

import json
import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from django_plaxqueue import Message, __version__, create_primitive, get_queue
from django_plaxqueue.client.tokens import authenticate
from django_plaxqueue.errors import Unauthorized
from django_plaxqueue.models import Worker
from tests.tasks.declared import sync_user
from tests.tasks.site import TASKS


def add_worker(name, host, **fields):
    given = {
        "pid": 1,
        "version": __version__,
        "queues": ["mail"],
        "any_task": False,
        "running": [7],
        "stopping": False,
    }
    Worker.objects.create(name=name, host=host, processes=1, concurrency=4, **given | fields)


def test_audit_filters_and_outlives_a_primitive(cli):
    jobs = create_primitive("jobs", group="g")
    first, *_ = jobs.queue("mail").send_batch(Message(n) for n in range(5))
    get_queue("other").send(1)

    def actions(words):
        return [entry["action"] for entry in cli.json(f"audit {words}")["data"]]

    assert actions("--since 1h") == ["send", "send", "create"]
    assert actions("--group g") == actions("--primitive jobs --group g") == ["send", "create"]
    assert actions(f"--job {first.id}") == actions("--queue mail") == actions("--limit 1") == ["send"]
    assert actions("--action create --actor code") == ["create"]
    assert cli("audit --queue mail").split()[-7:] == ["code", "send", "g/jobs", "mail", "5", "jobs", "-"]
    jobs.delete()
    assert actions(f"--primitive {jobs.id}") == ["delete_primitive", "send", "create"]
    assert cli.error("audit --primitive jobs").startswith("not_found: ")


def test_health_fails_on_a_problem_unless_it_is_ignored_or_elsewhere(cli):
    assert (cli("health"), cli.json("health")) == ("No problems.\n", [])
    create_primitive("jobs", group="g").pause()
    result = cli.run("health --json")
    assert [problem["kind"] for problem in json.loads(result.out)] == ["paused"]
    assert result.error.startswith("1 problem: Primitive g/jobs is paused")
    assert cli.error("health --primitive jobs --group g")
    for words in ("--ignore paused", "--group default", "--primitive default"):
        assert cli(f"health {words}") == "No problems.\n"


def test_the_probe_asks_about_one_worker_and_nothing_else(cli):
    create_primitive("jobs").pause()
    add_worker("elsewhere-1", "elsewhere")
    add_worker("silent-1", socket.gethostname(), seen_at=timezone.now() - timedelta(minutes=10))
    assert cli.error("health --worker").endswith(f"name or host {socket.gethostname()}.")
    add_worker("here-2", socket.gethostname())
    for name in ("", "elsewhere", "here-2"):
        assert cli(f"health --worker {name}") == "No problems.\n"
    assert cli.error("health --worker silent-1")
    states = {line.split()[0]: line.split()[1] for line in cli("workers").splitlines()[1:]}
    assert states == {"elsewhere-1": "alive", "silent-1": "silent", "here-2": "alive"}
    assert cli.json("workers")[0]["running"] == [7]


def test_schedules(cli, start, site_env):
    assert cli.json("schedule list") == []
    site_env["TEST_SETTINGS"] = json.dumps({"PLAXQUEUE": {"IMPORTS": ["tests.cli.nightly"]}})
    with start("schedule sync") as process:
        assert "30 2 * * *" in process.communicate()[0]
    cli("schedule pause nightly")
    assert [(s["paused"], s["next_run"]) for s in cli.json("schedule list")] == [(True, None)]
    assert get_queue("reports").get(cli("schedule run nightly").strip()).body == {"n": 1}
    cli("schedule resume nightly")
    [listed] = cli.json("schedule list")
    assert listed["last_run"] < listed["next_run"]
    assert cli.error("schedule pause weekly").startswith("not_found: ")


def test_a_tokens_secret_is_printed_once(cli):
    secret = cli("token create ci --group g --scope send --scope manage --topic a --expires-in 1d").strip()
    token = authenticate(secret)
    assert (token.name, token.group, token.scopes, token.topics) == ("ci", "g", ["send", "manage"], ["a"])
    assert token.expires_at - token.created_at == timedelta(days=1)
    plain = authenticate(cli.json("token create")["token"])
    assert (plain.group, plain.scopes, plain.topics) == ("default", ["read", "send", "consume"], [])
    assert secret not in cli("token list") + cli("token list --json")
    assert cli.error(f"token revoke {token.id} --group default").startswith("not_found: ")
    cli(f"token revoke {token.id}")
    assert [row["status"] for row in cli.json("token list --group g")] == ["revoked"]
    with pytest.raises(Unauthorized):
        authenticate(secret)


def test_a_worker_that_stores_no_outcomes_fails_health(cli):
    add_worker("well-1", "here")
    add_worker("stuck-2", "here", stalled=True)
    for words in ("health", "health --worker here", "health --worker stuck-2"):
        assert "Worker stuck-2 is not storing the outcomes" in cli.error(words)
    assert cli("health --worker well-1") == cli("health --ignore stalled") == "No problems.\n"
    assert ["stuck-2", "stalled"] in [line.split()[:2] for line in cli("workers").splitlines()]


def test_saving_listing_and_deleting_schedules(cli, settings):
    settings.TASKS = TASKS
    said = cli(
        "schedule save a --cron @daily --timezone UTC --queue reports --body 7 --priority 5 --no-overlap"
    )
    assert said.startswith("Saved a. It next runs at ")
    cli(f"schedule save b --every 15m --task {sync_user.module_path} --args [7]")
    job = get_queue("reports").get(cli("schedule run a").strip())
    assert (job.body, job.priority) == (7, 5)
    assert get_queue(sync_user.queue_name).get(cli("schedule run b").strip()).body["args"] == [7]
    assert [(each["saved"], each["overlap"]) for each in cli.json("schedule list")] == [
        (True, False),
        (True, True),
    ]
    assert cli.run("schedule list --limit 1").err == "There are more: schedule list --after=a\n"
    assert [each["name"] for each in cli.json("schedule list --after a")] == ["b"]
    assert "with a unit" in cli.error("schedule save c --every 15 --queue reports")
    assert cli("schedule delete a --noinput") == "Deleted a.\n"
    assert cli.error("schedule delete a --noinput").startswith("not_found: ")
