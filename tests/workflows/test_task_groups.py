import asyncio

from django_plaxqueue import workflow
from django_plaxqueue.testing import run_due
from tests.workflows.declared import broken, double
from tests.workflows.harness import queue, run_all, value


def test_a_failure_that_escapes_through_a_task_group_is_not_retried_and_a_replay_resumes(define):
    @define
    async def flow():
        async with asyncio.TaskGroup() as group:
            children = [group.create_task(workflow.arun(f"child-{n}", double, n)) for n in (1, 2)]
        return [child.result() for child in children]

    broken.add(2)
    result = flow.enqueue()
    run_all()
    assert queue.get(result.id).status == "dead"
    broken.clear()
    queue.requeue(result.id)
    run_due()
    assert value(result) == [2, 4]
