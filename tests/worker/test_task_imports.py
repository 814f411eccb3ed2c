"""Tasks whose module is imported only when their first job comes."""

from django_plaxqueue import Message, get_queue
from tests.tasks.site import TASKS
from tests.waiting import wait_until
from tests.worker.harness import APPS
from tests.worker.jobs import job, reaches, send, states


def site_with(fleet, **modules):
    """Settings with an app whose modules each run some code, and then declare the task `work`."""
    (fleet.folder / "app").mkdir()
    start = "import os\nfrom tests.tasks.declared import task\nfrom tests.worker.site.probes import journal"
    for name, code in {"__init__": "", **modules}.items():
        (fleet.folder / "app" / f"{name}.py").write_text(
            code and f"{start}\n{code}\n@task\ndef work(): pass\n"
        )
    return {"ROOT_URLCONF": None, "TASKS": TASKS, "INSTALLED_APPS": [*APPS, "app"]}


def enqueue(module):
    queue = get_queue("default")
    row = queue.to_row(Message({"args": [], "kwargs": {}}, max_attempts=1))
    return queue.send_rows([row | {"task": f"app.{module}.work"}])[0].id


def test_an_import_that_crashes_is_charged_to_its_own_job(fleet, journal):
    neighbour = send("sync", "wait", max_attempts=1)
    fleet.start(settings=site_with(fleet, crashing="os._exit(9)"))
    journal.wait_for("waiting")

    assert reaches("dead", enqueue("crashing")).error_type == "worker died"

    journal.open()
    assert reaches("done", neighbour).attempts == 1


def test_a_slow_import_holds_up_only_the_jobs_that_need_it(fleet, journal):
    slow = [enqueue("slow"), enqueue("slow")]
    fleet.start(settings=site_with(fleet, slow="journal.wait_at()", quick="pass"))

    reaches("done", enqueue("quick"))
    journal.open()

    reaches("done", *slow)
    assert [job(id).error_type for id in slow] == [None, None]


def test_an_import_that_failed_is_tried_again(fleet, journal):
    settings = site_with(fleet, flaky="assert journal.is_open()")
    fleet.start(settings=settings, patch={"django_plaxqueue.backend.registry.IMPORT_AGAIN": 0.001})
    first = enqueue("flaky")
    wait_until(lambda: job(first).error_type == "unknown task")

    journal.open()

    assert states(reaches("done", enqueue("flaky")).id) == {("done", 1): 1}
