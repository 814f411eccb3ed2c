"""Tasks under real workers."""

import json

from django_plaxqueue import Message, enqueue_many, get_queue
from django_plaxqueue.models import AuditEntry, Job
from django_plaxqueue.testing import advance
from django_plaxqueue.values import result_ids
from tests.tasks import declared
from tests.waiting import wait_until

queue = get_queue("default")


def test_a_worker_finds_and_runs_tasks_of_every_kind(start_worker, capfd):
    results = [*enqueue_many(declared.echo, ([n] for n in range(500))), declared.aecho.enqueue(500)]
    failing = declared.fail.using(queue_name="unlisted").enqueue("value", secret="hunter2")
    assert start_worker("--burst").wait(60) == 0
    stored = dict(Job.objects.filter(status="done").values_list("id", "result"))
    assert [stored[result_ids.split(result.id)[0]] for result in results] == [[[n], {}] for n in range(501)]
    assert declared.fail.get_result(failing.id).status == "FAILED"
    output = "".join(capfd.readouterr())
    assert (output.count("ValueError: it broke"), "hunter2" in output) == (1, False)


def test_a_task_whose_process_died_runs_again_but_one_that_timed_out_does_not(start_worker):
    start_worker(imports=[declared.__name__])
    results = []
    for task in (declared.dies_once, declared.hangs):
        results.append(task.enqueue())
        wait_until(lambda: results[-1].refresh() or results[-1].is_finished)
    died, hung = results
    assert (died.return_value, died.attempts, len(set(died.worker_ids))) == ("survived", 2, 2)
    assert (hung.attempts, [error.exception_class for error in hung.errors]) == (1, [TimeoutError])


def test_an_old_worker_leaves_an_unknown_task_to_a_new_one(start_worker, tmp_path, site_env):
    (tmp_path / "release_two.py").write_text(
        "from tests.tasks.declared import task\n@task\ndef work():\n    return 'new code'"
    )
    path = f"{site_env['PYTHONPATH']}:{tmp_path}"
    row = queue.to_row(Message({"args": [], "kwargs": {}}, max_attempts=1)) | {"task": "release_two.work"}
    [sent] = queue.send_rows([row])
    known = declared.echo.enqueue()

    assert start_worker("--burst", PYTHONPATH=path).wait(60) == 0
    job = queue.get(sent.id)
    assert (job.status, job.attempts, job.error_type) == ("ready", 0, "unknown task")
    assert job.run_at > job.updated_at
    assert AuditEntry.objects.filter(action="snooze").count() == 1
    assert declared.echo.get_result(known.id).status == "SUCCESSFUL"

    advance("1m")
    assert start_worker("--burst", imports=["release_two"], PYTHONPATH=path).wait(60) == 0
    assert (queue.get(sent.id).result, queue.get(sent.id).attempts) == ("new code", 1)


def test_a_plain_send_that_looks_like_a_task_call_runs_nothing(start_worker, tmp_path):
    real = queue.get(declared.touch.enqueue(str(tmp_path / "real")).id)
    body = json.loads(json.dumps(real.body).replace('/real"', '/forged"'))
    forged = queue.send({**body, "task": real.task}, meta={"task": real.task})
    assert queue.receive(max=10)[0].id == forged.id  # And no plain consumer is given the task.
    advance("1m")
    assert start_worker("--burst", imports=[declared.__name__]).wait(60) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["real"]
    assert queue.get(forged.id).status == "ready"
