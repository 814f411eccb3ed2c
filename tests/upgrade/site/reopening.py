"""What the new code makes of the rows that the release stored. Only the new code runs this."""

import traceback

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from django_plaxqueue import drain, get_primitive, get_queue, resume_schedule, run_schedule
from django_plaxqueue.client.health import problems
from django_plaxqueue.client.tokens import authenticate
from django_plaxqueue.errors import LeaseExpired, Paused, Unauthorized
from tests.admin.support import url
from tests.upgrade.site import stored
from tests.upgrade.site.queues import divide
from tests.worker.jobs import sql


def reopen(kept):
    """Return how everything reads now, and the error of each use of it that fails."""
    read, failed = stored.read(kept), []
    for use in USES:
        try:
            use(kept)
        except (Exception, pytest.fail.Exception):
            failed.append(f"{use.__name__}: {traceback.format_exc(limit=-1)}")
    return {"read": read, "uses": len(USES), "failed": failed}


def bodies(queue):
    return [job.body for job in queue.take(10)]


def every_index_is_built(kept):
    models = apps.get_app_config("django_plaxqueue").get_models()
    declared = {each.name for model in models for each in (*model._meta.indexes, *model._meta.constraints)}
    valid = dict(sql("SELECT indexrelid::regclass::text, indisvalid FROM pg_index"))
    assert [name for name in declared | valid.keys() if not valid.get(name)] == []


def the_admin_shows_each_job(kept):
    call_command("migrate", "sessions", verbosity=0)
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("kim"))
    pages = [url("job_change", name.split()[1]) for name in kept["read"] if name.startswith("job ")]
    pages += [
        url(f"{name}_changelist") for name in ("overview", "deadletter", "schedule", "snapshot", "token")
    ]
    assert [page for page in pages if client.get(page).status_code != 200] == []


def no_old_worker_is_reported(kept):
    assert "versions" not in [problem.kind for problem in problems()]


def keys_still_hold(kept):
    queue = get_queue("kept")
    assert queue.send(1, idempotency_key="once").duplicate
    assert queue.send(1, dedupe_key="waiting").duplicate
    assert bodies(queue) == [stored.BODY]


def receipts_settle_and_free_their_key(kept):
    queue = get_queue("kept")
    with pytest.raises(LeaseExpired):
        queue.ack(kept["receipts"]["lapsed"])
    queue.heartbeat(kept["receipts"]["live"])
    queue.ack(kept["receipts"]["live"])
    assert [bodies(queue) for _ in range(3)] == [["second"], ["third"], []]


def finished_jobs_replay(kept):
    queue = get_queue("kept")
    assert queue.select("dead").requeue() == 2
    queue.replay_archived(queue.archived().data[0].id)
    assert sorted(bodies(queue)) == ["archived", "cancelled", "dead"]


def tasks_and_schedules_run(kept):
    resume_schedule("paused")
    scheduled = run_schedule("paused").id
    assert drain("kept-tasks").done == 2
    assert divide.get_result(kept["results"]["ready"]).return_value == 4
    assert get_queue("kept-tasks").get(scheduled).result == 2


def tokens_admit_whom_they_did(kept):
    assert authenticate(kept["tokens"]["active"]).name == "active"
    with pytest.raises(Unauthorized, match="revoked"):
        authenticate(kept["tokens"]["revoked"])


def the_snapshot_restores(kept):
    jobs = get_primitive("jobs", group="kept")
    queue = jobs.queue("kept")
    before = {job.id: job.body for job in queue.jobs().data if job.body != "after the snapshot"}
    queue.purge("done")
    assert jobs.restore("before") == len(before)
    assert {job.id: job.body for job in queue.jobs().data} == before
    assert [bodies(queue) for _ in range(3)] == [["leased", stored.BODY], ["second"], ["third"]]


def pauses_holds_and_subscriptions_are_in_force(kept):
    jobs = get_primitive("jobs", group="kept")
    with pytest.raises(Paused):
        get_primitive("paused", group="kept").queue("kept").send(1)
    jobs.queue("held").send(1)
    assert bodies(jobs.queue("held")) == []
    get_primitive().topics.publish("kept-news", 1)
    assert [body["body"] for body in bodies(jobs.queue("inbox"))] == [1]


#: In order: some go on from where the one before left the queue.
USES = [
    every_index_is_built,
    the_admin_shows_each_job,
    no_old_worker_is_reported,
    keys_still_hold,
    receipts_settle_and_free_their_key,
    finished_jobs_replay,
    tasks_and_schedules_run,
    tokens_admit_whom_they_did,
    pauses_holds_and_subscriptions_are_in_force,
    the_snapshot_restores,
]
