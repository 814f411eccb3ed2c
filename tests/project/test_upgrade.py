"""Rows as version 0.1 stored them, under its schema, still open after `migrate`."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from django_plaxqueue import drain, get_primitive, get_queue
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE
from tests.tasks.declared import echo
from tests.tasks.site import TASKS

APP = "django_plaxqueue"
#: What 0.1 handed out for job 9001 under the token "abc".
RECEIPT = "9001.a3817709f66c9234f46f97fd669dbd20"
BODY = {"z": 2**70, "a": "\0é"}


@pytest.fixture
def first_models(transactional_db):
    call_command("migrate", APP, "0001", verbosity=0)
    yield MigrationLoader(None).project_state((APP, "0001_initial")).apps
    call_command("migrate", APP, verbosity=0)


def fill(apps):
    def add(model, **fields):
        return apps.get_model(APP, model)._base_manager.create(**fields)

    now = timezone.now()
    later = now + timedelta(hours=1)
    keyed = {"queue": "mail", "concurrency_key": "k"}
    lease = {"status": "leased", "attempts": 1, "token": "abc", "lease": 3600, "lease_until": later}
    add("Job", id=9001, body="leased", started_at=now, **keyed, **lease)
    add("Job", id=9002, body="parked", parked=True, **keyed)
    add("Job", id=9003, queue="mail", body=BODY, meta={"by": "sam"})
    add("Job", id=9004, queue="mail", body="delayed", run_at=later, idempotency_key="once")
    add("Job", id=9005, queue="mail", body="dead", status="dead", last_error="no", completed_at=now)
    call = {
        "queue": "default",
        "task": echo.module_path,
        "is_task": True,
        "body": {"args": [1], "kwargs": {}},
    }
    add("Job", id=9006, status="done", attempts=1, result="earlier", started_at=now, completed_at=now, **call)
    add("Job", id=9007, **call)
    add("ArchivedJob", job_id=9000, queue="mail", body="archived", priority=0, attempts=1, created_at=now)
    snapshot = add("Snapshot", primitive_id=DEFAULT_PRIMITIVE, name="before", job_count=2)
    for job_id, body in ((9001, "first"), (9002, "second")):
        add(
            "SnapshotJob", snapshot_id=snapshot.id, job_id=job_id, body=body, parked=body == "second", **keyed
        )


def test_rows_of_the_first_release_open_after_migrating(first_models, settings):
    settings.TASKS = TASKS
    fill(first_models)
    call_command("migrate", APP, verbosity=0)
    mail = get_queue("mail")

    def take():
        return [job.body for job in mail.take(10)]

    assert (mail.get(9003).meta, mail.get(9005).last_error) == ({"by": "sam"}, "no")
    assert [job.body for job in mail.archived()] == ["archived"]
    assert mail.send("again", idempotency_key="once") == (9004, True)
    assert take() == [BODY]
    mail.ack(RECEIPT)
    assert take() == ["parked"]

    assert drain("default").done == 1
    assert [echo.get_result(id).return_value for id in ("9006", "9007")] == ["earlier", [[1], {}]]

    assert get_primitive().restore("before") == 2
    assert [take(), take()] == [["first"], ["second"]]
