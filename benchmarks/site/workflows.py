"""The workflows of the races, as ours."""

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
