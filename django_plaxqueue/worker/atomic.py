"""A run with atomic=True: exactly once, for writes to the queue's database."""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from django.db import Error
from django.db.transaction import atomic

from django_plaxqueue.client.job import TOKEN
from django_plaxqueue.client.settling import encode_result
from django_plaxqueue.errors import ReceiptMismatch
from django_plaxqueue.store.db.database import is_conflict
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.claim import AT
from django_plaxqueue.store.jobs.settle import Outcome, settle
from django_plaxqueue.worker.desk import Desk, Jobs
from django_plaxqueue.worker.handlers import ON_SUCCESS, Handler

logger = logging.getLogger("django_plaxqueue")


class NotTheHandlersFault(Exception):
    """An atomic run could not begin or commit, and goes back free of charge."""


def run_atomically(desk: Desk, handler: Handler, jobs: Jobs, call: Callable[[], Any]) -> None:
    """The handler's writes and the ack commit together, or not at all."""
    address, stage, started = jobs[0]._address, "beginning", monotonic()
    refused: list[Outcome] = []
    try:
        places = leases.to_pin(address.using, [job.id for job in jobs])
        with atomic(address.using):
            if places:
                pinned = leases.pin(address, places, [Outcome(job.id, job._row[TOKEN]) for job in jobs])
                for job in jobs:
                    job._pinned = job.id in pinned
            stage = "running"
            result = encode_result(call())
            stage = "committing"
            left = [job for job in jobs if not job._settled]
            for job in left:
                job._flush_progress()
            outcomes = [Outcome(job.id, job._row[TOKEN], monotonic() - started, result) for job in left]
            if places:
                leases.avoid_scans(address.using)
            changed = settle(address, ON_SUCCESS[handler.on_success], outcomes)
            if refused := [outcome for outcome in outcomes if outcome.id not in changed]:
                raise ReceiptMismatch(
                    "The job was cancelled or lost its lease, so its writes are rolled back."
                )
            for job in left:
                job._let_go()
        desk.counts.update(done=len(left), settled=len(jobs) - len(left))
    except BaseException as error:
        for job in jobs:
            job._settled = False
        if any(job._pinned for job in jobs):
            # The row lock kept renewals out, and only a live lease takes the failure.
            with suppress(Error):
                leases.renew(address.using, jobs[0]._row[AT["worker"]], (), [job.id for job in jobs])
        if refused and "live" in leases.standing(address, refused).values():
            raise ReceiptMismatch(
                "An atomic handler must settle its job through the job's own methods, such as job.ack()."
            ) from None
        if stage == "beginning" and isinstance(error, Error) and not is_conflict(error):
            logger.warning("Job %s could not begin its transaction, and goes back: %s", jobs[0].id, error)
            sleep(0.5)
            raise NotTheHandlersFault from error
        if refused or (is_conflict(error) and (stage != "running" or _is_unserializable(error))):
            raise NotTheHandlersFault from error
        raise
    finally:
        for job in jobs:
            job._pinned = False


def _is_unserializable(error: BaseException) -> bool:
    """At serializable, two jobs' locks on the queue's own table can fail any statement of either."""
    return bool(error.__cause__.diag.source_file == "predicate.c")  # type: ignore[union-attr]
