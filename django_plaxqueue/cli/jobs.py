"""plaxqueue jobs, show and archived"""

from argparse import Namespace

from django_plaxqueue.cli import workflows
from django_plaxqueue.cli.console import Console, as_dict, as_json
from django_plaxqueue.cli.parsing import (
    ONLY_GROUP,
    ONLY_PRIMITIVE,
    ONLY_TENANT,
    PAGING,
    QUEUE,
    Commands,
    argument,
    primitive_of,
    queue_of,
)
from django_plaxqueue.client.job_ids import find_job
from django_plaxqueue.client.primitive import get_primitive
from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.workflows import timeline
from django_plaxqueue.values import tracebacks
from django_plaxqueue.values.scalars import FINISHED_STATUSES, LISTED_STATUSES

commands = Commands()


@commands.add(
    "jobs",
    *QUEUE,
    argument("--status", choices=LISTED_STATUSES, help="only these"),
    ONLY_TENANT,
    *PAGING,
)
def jobs(console: Console, options: Namespace) -> None:
    """List a queue's jobs."""
    page = queue_of(options).jobs(options.status, options.limit, options.after, tenant=options.tenant)
    rows = (
        as_dict(job)
        | {"body": as_json(job.body), "error": tracebacks.of_job(job) or None}
        | ({"run_at": None} if job.waiting_for else {})
        for job in page.data
    )
    time = "completed_at" if options.status in FINISHED_STATUSES else "run_at"
    task = "task" if any(job.task for job in page.data) else ""
    tenant = "tenant" if any(job.tenant for job in page.data) else ""
    error = "error" if any(tracebacks.of_job(job) for job in page.data) else ""
    console.page(page, rows, f"id status attempts priority {time} {tenant} {task} {error} body", "No jobs.")


@commands.add(
    "show", argument("id", help="the id of a job, or of a task's result"), ONLY_PRIMITIVE, ONLY_GROUP
)
def show(console: Console, options: Namespace) -> None:
    """Show a job, with the error of each attempt."""
    job = find_job(options.id, using=options.database)
    owner = get_primitive(id=job.primitive_id, using=options.database)
    if options.group not in (None, owner.group) or (
        options.primitive and primitive_of(options).id != owner.id
    ):
        raise NotFound(f"Job {job.id} is not there, but in {owner.full_name}.")
    shown = {"id": job.id, "primitive": owner.full_name, "queue": job.queue, "status": job.status}
    shown |= {name: value for name, value in as_dict(job).items() if value not in (None, {})}
    shown |= {"body": as_json(job.body)} | ({} if job.result is None else {"result": as_json(job.result)})
    if job.last_error:
        shown["last_error"] = tracebacks.summary(job.last_error, job.error_type)
    if job.result_id:
        shown["result_id"] = job.result_id
    shown = {name: shown[name] for name in shown if name not in ("errors", "primitive_id", "result_secret")}
    if job.waiting_for:
        del shown["run_at"]  # It is not due at any time.
    steps = timeline.of_job(write_alias(options.database), job)
    console.details(as_dict(job) | {"workflow": steps}, shown)
    if not console.json:
        if steps:
            workflows.show(console, steps)
        for failure in job.errors:
            lines = (f"    {line}" for line in (failure["error"] or "").splitlines())
            console.result(None, "", f"Attempt {failure['attempt']} failed at {failure['at']}", *lines)


@commands.add("archived", *QUEUE, *PAGING)
def archived(console: Console, options: Namespace) -> None:
    """List a queue's archive."""
    page = queue_of(options).archived(options.limit, options.after)
    rows = (as_dict(entry) | {"body": as_json(entry.body)} for entry in page.data)
    console.page(page, rows, "id job_id attempts archived_at body", "The archive is empty.")
