"""A task's attempts count against its `retries`."""

from decimal import Decimal
from uuid import uuid4

import pytest

from django_plaxqueue import drain, get_queue
from django_plaxqueue.models import Job
from tests.events import tasks
from tests.tasks.declared import run

queue = get_queue("default")


@pytest.mark.parametrize(
    ("task", "error"), [(tasks.asks_again, "has none left"), (tasks.asks_again_async, "not yet")]
)
def test_a_retry_that_the_task_asks_for_uses_one_up(db, task, error):
    result = run(task)
    assert (result.status, result.attempts) == ("FAILED", 3)
    assert error in queue.get(result.id).last_error


def test_a_record_counts_against_the_retries_and_adds_attempts_lost_to_crashes(db):
    id = tasks.asks_again.enqueue().id
    assert queue.get(id).allowed_attempts == 3
    Job.objects.update(attempts=2, lost=2)
    assert queue.get(id).allowed_attempts == 5
    assert queue.get(queue.send(0, max_attempts=12).id).allowed_attempts == 12


def test_log_lines_name_the_task_and_count_against_its_retries(db, caplog):
    id = queue.get(tasks.charge.enqueue(uuid4(), Decimal(1)).id).id
    drain()
    job = f"Job {id} (tests.events.tasks.charge) in queue default"
    assert [record.message for record in caplog.records if record.name == "django_plaxqueue"] == [
        f"{job} failed on attempt 1 of 2 and will be retried.",
        f"{job} is dead after 2 attempt(s): builtins.ValueError",
    ]
