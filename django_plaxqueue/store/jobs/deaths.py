"""Reporting dead jobs: one error in the log and one signal for each, however it died."""

import logging
from collections.abc import Mapping
from functools import partial

from django.db import DatabaseError, connections
from django.db.transaction import on_commit

from django_plaxqueue.signals import job_dead
from django_plaxqueue.store.db.database import in_transaction, models
from django_plaxqueue.store.jobs.read import records
from django_plaxqueue.store.site_code import run_site_code
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.records import Record, label

logger = logging.getLogger("django_plaxqueue")


def announce(address: Address, dead: Mapping[int, BaseException | None]) -> None:
    """Report these jobs, each with the exception that killed it, once the caller commits."""

    def report() -> None:
        for job in records(models.Job.objects.using(address.using).filter(id__in=list(dead)).order_by("id")):
            run_site_code(partial(_report, job, dead[job.id], address.using))

    if not dead:
        return
    if connections[address.using].in_atomic_block and in_transaction(address.using):
        on_commit(report, address.using, robust=True)
        return
    # The change has committed, or else no commit hook would run: in a TestCase, or with autocommit off.
    try:
        report()
    except DatabaseError as error:
        message = "Jobs %s in queue %s are dead, and could not be read."
        run_site_code(partial(logger.error, message, list(dead), address.queue, exc_info=error))


def _report(job: Record, exception: BaseException | None, using: str) -> None:
    extra = {"job_id": job.id, "queue": job.queue, "task": job.task, "attempts": job.attempts}
    try:
        logger.error(
            "%s is dead after %s attempt(s): %s",
            *(label(job.id, job.queue, job.task), job.attempts, job.error_type or "dead-lettered"),
            exc_info=exception,
            extra=extra,
        )
    finally:
        # A log handler that raises must not keep the death from the receivers.
        job_dead.send_robust(models.Job, job=job, using=using)
