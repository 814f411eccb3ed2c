"""The workflows of the races, as ours, and two that wait."""

from datetime import timedelta

from django.tasks import task

from benchmarks.site import steps
from django_plaxqueue import workflow


@task
def five_steps(n):
    value = 0
    for step in range(5):
        value = workflow.step(f"step-{step}", steps.step, n, value)


@task
def child(n):
    return n


@task
def fan(count):
    results = workflow.gather("children", (workflow.call(child, n) for n in range(count)))
    workflow.step("sum", steps.add_up, results)


@task
def approval():
    workflow.wait_event("approved")


@task
def stuck(steps, children):
    """It stores some steps, and then waits for children that are not due."""
    for n in range(steps):
        workflow.step(f"step-{n}", int)
    later = child.using(run_after=timedelta(days=1))
    workflow.gather("children", (workflow.call(later, n) for n in range(children)))
