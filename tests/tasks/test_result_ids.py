"""A result's id cannot be guessed, and works wherever a job's id does."""

import re

import pytest

from django_plaxqueue import (
    Message,
    audit_entries,
    create_primitive,
    drain,
    enqueue_many,
    get_queue,
    list_schedules,
    run_schedule,
    schedule,
)
from django_plaxqueue.backend.framework import TaskResultDoesNotExist
from django_plaxqueue.client.job_ids import find_job
from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.models import ArchivedJob, Job
from django_plaxqueue.testing import advance
from tests.admin.support import Operator
from tests.cli.conftest import cli  # noqa: F401
from tests.schedules.conftest import fresh_process  # noqa: F401
from tests.tasks.declared import echo, run, sync_user
from tests.tasks.site import BACKEND

pytestmark = pytest.mark.django_db
queue = get_queue("default")


def assert_unguessable(*ids):
    assert all(re.fullmatch(r"\d+-[0-9a-f]{32}", id) and len(id) < 64 for id in ids)
    assert len({id.partition("-")[2] for id in ids}) == len(ids)


def forged(id):
    return f"{id.partition('-')[0]}-{'0' * 32}"


def test_only_the_whole_id_finds_a_result(settings):
    first, second = enqueue_many(echo, [[1], [2]])
    assert_unguessable(first.id, second.id, echo.enqueue().id)
    number, other_secret = queue.get(first.id).id, second.id.partition("-")[2]
    for guess in (
        number,
        str(number),
        f"{number}-",
        f"{number}-{other_secret}",
        first.id[:-1],
        f"{first.id}\n",
    ):
        with pytest.raises(TaskResultDoesNotExist):
            echo.get_result(guess)
    settings.SECRET_KEY = "another"
    assert echo.get_result(first.id) == first


def test_an_id_from_an_earlier_release_keeps_working():
    row = queue.to_row(Message({"args": [1], "kwargs": {}})) | {"task": echo.module_path}
    id = str(queue.send_rows([row])[0].id)
    Job.objects.update(result_secret=None)
    drain()
    result = echo.get_result(id)
    assert (result.id, result.return_value, queue.get(id).result_id) == (id, [[1], {}], id)
    with pytest.raises(TaskResultDoesNotExist):
        echo.get_result(forged(id))


def test_a_duplicate_has_the_id_of_the_first():
    first, second, again = sync_user.enqueue(1), *enqueue_many(sync_user, [[2], [2]])
    assert (sync_user.enqueue(1).id, again.id) == (first.id, second.id)
    assert_unguessable(first.id, second.id)


def test_each_slot_of_a_schedule_has_its_own():
    schedule("often", every="1h", task=echo, missed="all")
    advance("3h")
    drain()
    run_schedule("often")
    ids = [job.result_id for job in queue.jobs()]
    assert len(ids) == 4
    assert_unguessable(*ids)
    assert echo.get_result(queue.get(list_schedules()[0].last_job_id).result_id).status == "READY"


def test_a_restore_keeps_an_id_and_a_fork_gets_a_new_one(settings):
    settings.TASKS = {"default": {"BACKEND": BACKEND, "OPTIONS": {"primitive": "jobs"}}}
    primitive = create_primitive("jobs")
    result = echo.enqueue()
    primitive.snapshot("before")
    primitive.queue("default").discard(result.id)
    primitive.restore("before")
    assert echo.get_result(result.id) == result
    [copy] = primitive.fork("copy").queue("default").jobs()
    assert_unguessable(result.id, copy.result_id)


def test_a_replay_from_the_archive_gets_a_new_one():
    job = queue.get(run(echo, 1).id)
    names = ("primitive_id", "queue", "body", "task", "priority", "attempts", "created_at")
    entry = ArchivedJob.objects.create(job_id=job.id, **{name: getattr(job, name) for name in names})
    replayed = queue.get(queue.replay_archived(entry.id).id)
    assert_unguessable(job.result_id, replayed.result_id)
    assert echo.get_result(replayed.result_id).args == [1]


def test_python_calls_take_it():
    id = echo.enqueue().id
    assert queue.get(id).result_id == find_job(id).result_id == id
    queue.cancel(id)
    queue.requeue(id)
    drain()
    assert queue.select("done", ids=[id]).count() == 1
    queue.discard(id)
    assert {"send", "cancel", "requeue", "discard"} <= {entry.action for entry in audit_entries(job_id=id)}


def test_a_wrong_secret_names_no_job():
    id = run(echo).id
    for call in (queue.get, queue.cancel, queue.requeue, queue.discard, find_job):
        with pytest.raises(NotFound):
            call(forged(id))
    assert queue.select("done", ids=[forged(id)]).count() == 0
    with pytest.raises(InvalidArgument, match="job_id"):
        queue.get(id[:-1])


def test_the_command_line_takes_it(cli):  # noqa: F811
    id = echo.enqueue().id
    number = queue.get(id).id
    assert cli.json(f"show {id}")["id"] == number
    assert "no job" in cli.error(f"show {forged(id)}")
    cli(f"cancel default {id}")
    cli(f"requeue default {id}")
    assert "requeue" in cli(f"audit --job {id}")
    cli(f"discard default {id} --noinput")
    assert not Job.objects.exists()


def test_the_admin_takes_it(admin_client):
    operator, id = Operator(admin_client), echo.enqueue().id
    assert echo.module_path in operator.read("job_change", id)
    assert (operator.listed(q=id), operator.listed(q=forged(id))) == ([queue.get(id).id], [])
