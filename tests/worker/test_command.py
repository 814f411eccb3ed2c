"""The flags of runqueueworker, the register of workers, upkeep and logging."""

import socket
import subprocess
import sys
from collections import Counter
from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.db.models.functions import Now

from django_plaxqueue import __version__, create_primitive, get_queue, handler
from django_plaxqueue.client.workers import list_workers
from django_plaxqueue.models import ArchivedJob, AuditEntry, Job, Worker
from tests.waiting import wait_until
from tests.worker.harness import APPS
from tests.worker.jobs import job, reaches, send, send_many, states

CALL_COMMAND = "from django.core.management import call_command; call_command('runqueueworker', burst=True)"


def test_burst_serves_the_named_queues_until_nothing_is_due(fleet, journal):
    due = send_many("sync", 30) + send_many("sync", 5, concurrency_key="k")
    get_queue("eager").hold()
    left = [send("sync", delay="1h"), send("async"), send("eager"), send("no-handler")]

    fleet.burst("sync", "eager", "--processes", 2)

    assert states(*due) == {("done", 1): 35}
    assert states(*left) == {("ready", 0): 4}


@pytest.mark.parametrize(
    ("args", "served"),
    [
        (["a*", "sync"], {"sync", "async", "aeager"}),
        (["a*", "--exclude", "*eager"], {"async"}),
        (["--exclude", "a*", "--exclude", "eager"], {"sync"}),
    ],
)
def test_patterns_and_exclude(fleet, args, served):
    ids = {queue: send(queue) for queue in ("sync", "async", "eager", "aeager")}

    fleet.burst(*args)

    assert {queue for queue, id in ids.items() if job(id).status == "done"} == served


def test_burst_from_call_command(monkeypatch, fleet, no_handlers):
    for name, value in fleet.env().items():
        monkeypatch.setenv(name, value)
    # The children must learn the test database's name from the command.
    monkeypatch.setenv("DATABASE_URL", fleet.url.replace("///test_", "///not_test_"))
    handler("sync")(print)
    id = send("sync")

    call_command("runqueueworker", "--burst", verbosity=0)

    assert states(id) == {("done", 1): 1}


def test_max_jobs(fleet, journal):
    ids = send_many("sync", 25)

    fleet.burst("--max-jobs", 10)

    assert states(*ids) == {("done", 1): 25}
    assert max(Counter(entry.pid for entry in journal.find("start")).values()) == 10


def test_max_memory(fleet, journal):
    long = send("sync", "wait")
    fleet.start("--max-memory", "200MB")
    reaches("done", send("sync"))
    reaches("done", send("sync", ["hoard", 200]))

    # The successor starts while the old process finishes its last job.
    successor = journal.wait_for("polled", 2).pid
    assert journal.wait_for("end", id=send("sync")).pid == successor
    assert len({entry.pid for entry in journal.find("start")}) == 2
    journal.open()
    assert reaches("done", long).attempts == 1


def test_processes_that_are_being_replaced_never_stop_the_worker_from_serving(fleet, journal):
    fleet.start("--max-jobs", 3)
    long = []

    for number in range(1, 4):
        long.append(send("sync", "wait"))
        journal.wait_for("waiting", number)
        reaches("done", *send_many("eager", 2))

    assert len({entry.pid for entry in journal.find("waiting")}) == 3
    journal.open()
    reaches("done", *long)
    assert states(*long) == {("done", 1): 3}


def test_burst_inside_a_test_case_names_drain(db, no_handlers):
    handler("sync")(print)
    id = send("sync")

    with pytest.raises(CommandError, match=r"^[^\n]*drain\(\)[^\n]*$"):
        call_command("runqueueworker", "--burst")

    assert job(id).status == "ready"


@pytest.mark.parametrize(
    "command", [["runqueueworker", "--burst", "--skip-checks"], ["shell", "-c", CALL_COMMAND]]
)
def test_processes_start_as_the_command_did(fleet, command):
    # Only this script can make the module that the jobs need.
    (fleet.folder / "manage.py").write_text(
        "import os, sys, types\n"
        "from django.core.management import execute_from_command_line\n"
        "if __name__ == '__main__':\n"
        "    sys.modules['prepared'] = types.SimpleNamespace(VALUE='yes', __spec__=None)\n"
        "    os.chdir('plugins')\n"
        "    execute_from_command_line()\n"
    )
    (fleet.folder / "plugins").mkdir()
    ids = [send(queue, ["import_module", "prepared"]) for queue in ("sync", "patient")]

    subprocess.run([sys.executable, "manage.py", *command], cwd=fleet.folder, env=fleet.env(), check=True)

    assert [job(id).result for id in ids] == ["yes", "yes"]


@pytest.mark.slow
@pytest.mark.parametrize("loaded_by", ["a job", "the settings"])
def test_reload_outlasts_a_syntax_error(fleet, journal, loaded_by):
    module = fleet.folder / "changing.py"
    module.write_text("VALUE = 'old'")
    as_app = {"INSTALLED_APPS": [*APPS, "changing"]} if loaded_by == "the settings" else {}
    worker = fleet.start("--reload", settings=as_app)
    assert reaches("done", send("sync", ["import_module", "changing"])).result == "old"

    module.write_text("VALUE = = 'broken'")
    wait_until(lambda: "SyntaxError" in worker.log if as_app else len(journal.find("polled")) == 2)
    polls = len(journal.find("polled"))
    module.write_text("VALUE = 'the new one'")

    journal.wait_for("polled", polls + 1)
    assert reaches("done", send("sync", ["import_module", "changing"])).result == "the new one"
    worker.stop()


@pytest.mark.parametrize(
    ("flags", "served"),
    [
        ([], {"default/default", "elsewhere/tied"}),
        (["--group", "a", "--primitive", "one"], {"a/one"}),
        (["--primitive", "ID"], {"a/two"}),
        (["--group", "*"], {"default/default", "elsewhere/tied", "a/one", "a/two", "b/one"}),
    ],
    ids=["no flag", "name", "id", "every group"],
)
def test_which_primitives_are_served(fleet, flags, served):
    ids = {"default/default": send("sync")}
    for place in ("elsewhere/tied", "b/one", "a/one", "a/two"):
        group, name = place.split("/")
        primitive = create_primitive(name, group=group)
        ids[place] = primitive.queue("tied" if name == "tied" else "sync").send([]).id

    fleet.burst(*(primitive.id if flag == "ID" else flag for flag in flags))

    assert {place for place, id in ids.items() if job(id).status == "done"} == served


def test_group_serves_primitives_that_are_created_later_and_waits_out_a_pause(fleet):
    worker = fleet.serve("--group", "a")
    outside = [create_primitive("one", group="b").queue("sync").send([]).id, send("sync")]

    for _ in range(2):
        primitive = create_primitive("one", group="a")
        reaches("done", primitive.queue("sync").send([]).id)
        primitive.delete()
    primitive = create_primitive("paused", group="a")
    primitive.queue("sync").hold()
    waiting = primitive.queue("sync").send([]).id
    primitive.pause()
    primitive.queue("sync").release()
    reaches("done", create_primitive("open", group="a").queue("sync").send([]).id)
    assert states(waiting, *outside) == {("ready", 0): 3}
    primitive.resume()

    reaches("done", waiting)
    assert len(worker.log.splitlines()) == 1


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_database(fleet):
    here, there = send("atomic"), get_queue("atomic", using="other").send([]).id

    fleet.burst("--database", "other")

    assert get_queue("atomic", using="other").get(there).status == "done"
    assert states(here) == {("ready", 0): 1}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--lease", "30"], "unit"),
        (["--lease", "1ms"], "at least 200ms"),
        (["--grace", "25"], "unit"),
        (["--processes", "0"], "--processes"),
        (["--concurrency", "many"], "--concurrency"),
        (["--max-memory", "lots"], "500MB"),
        (["--burst", "--reload"], "never exits"),
        (["--database", "nowhere"], "invalid choice"),
        (["--group", "a b"], "group"),
        (["--primitive", "missing"], "missing"),
        (["emails", "emials"], "no handler for emials"),
        (["bad name"], "queue"),
        (["--exclude", "[a"], "queue"),
        (["hooks-*"], r"no handler for hooks-\*"),
    ],
)
def test_bad_arguments(transactional_db, no_handlers, args, message):
    handler("emails")(print)

    with pytest.raises(CommandError, match=message):
        call_command("runqueueworker", *args)


def test_the_register_of_workers(fleet, journal):
    fields = {"host": "h", "pid": 1, "version": "0", "queues": [], "running": []}
    fields |= {"any_task": False, "processes": 1, "concurrency": 1, "stopping": False}
    for name, minutes in {"silent": 1, "long gone": 10}.items():
        Worker.objects.create(name=name, seen_at=Now() - timedelta(minutes=minutes), **fields)
    id = send("sync", "wait")
    worker = fleet.start("sync", "tied", "--concurrency", 2)

    [found] = wait_until(lambda: [each for each in list_workers() if each.running == [id]])
    assert (found.host, found.pid, found.version) == (socket.gethostname(), worker.pid, __version__)
    assert (found.queues, found.processes, found.concurrency) == (["elsewhere/tied/tied", "sync"], 1, 2)
    assert found.serves("default", "default", "sync")
    assert not found.serves("default", "default", "async")
    assert job(id).worker.startswith(found.name)
    assert {each.name: each.alive for each in list_workers()} == {"silent": False, found.name: True}

    worker.terminate()
    wait_until(lambda: any(each.stopping for each in list_workers()))
    journal.open()
    assert worker.wait(30) == 0
    assert [each.name for each in list_workers()] == ["silent"]


def test_retention_and_orphans(fleet):
    def finished(status, days, count=1):
        ids = send_many("no-handler", count)
        Job.objects.filter(id__in=ids).update(status=status, completed_at=Now() - timedelta(days=days))
        return ids[0]

    finished("done", 2, count=25), finished("dead", 8)
    kept = {finished("done", 0), finished("dead", 2), send("no-handler")}
    queue = get_queue("to-archive")
    for days in (2, 4):
        queue.send(days)
        [received] = queue.receive()
        received.archive()
        ArchivedJob.objects.filter(job_id=received.id).update(archived_at=Now() - timedelta(days=days))
    orphans = [send("sync"), send("sync", delay="1h"), send("sync", concurrency_key="k")]
    Job.objects.filter(id__in=orphans).update(primitive_id=uuid4())
    AuditEntry.objects.filter(action="send").update(at=Now() - timedelta(days=31))
    retention = {"done": "1d", "dead": "7d", "archive": "3d", "audit": "30d"}

    fleet.burst(
        settings={"PLAXQUEUE": {"RETENTION": retention}},
        patch={"django_plaxqueue.store.jobs.retention.BATCH": 10},
    )

    assert set(Job.objects.filter(concurrency_key=None).values_list("id", flat=True)) == kept
    assert states(*orphans) == {}
    assert [entry.body for entry in queue.archived().data] == [2]
    actions = Counter(AuditEntry.objects.values_list("action", flat=True))
    assert (actions["send"], actions["archive"], actions["purge"], actions["purge_archive"]) == (0, 2, 4, 1)


STDERR = {"version": 1, "handlers": {"stderr": {"class": "logging.StreamHandler"}}}
TO_STDERR = {"handlers": ["stderr"], "level": "INFO"}


@pytest.mark.parametrize(
    "logging",
    [{}, STDERR | {"root": TO_STDERR}, STDERR | {"loggers": {"django_plaxqueue": TO_STDERR}}],
    ids=["no LOGGING", "a root handler", "a named handler"],
)
def test_each_event_is_logged_once(fleet, logging):
    secret = ["result", "a private body"]
    send("sync", secret)
    retried, dead = send("hourly", secret, "fail"), send("async", secret, "fail", max_attempts=1)

    log = fleet.burst(settings={"LOGGING": logging}).log

    events = [line for line in log.splitlines() if not line.startswith((" ", "Traceback", "ValueError"))]
    assert len(events) == 4
    assert log.count(f"Job {retried} in queue hourly failed on attempt 1 of 10 and will be retried") == 1
    assert log.count(f"Job {dead} in queue async is dead") == 1
    assert log.count("ValueError: It went wrong") == 2
    assert "a private body" not in log
