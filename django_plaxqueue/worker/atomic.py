"""A run with atomic=True: exactly once, for writes to the queue's database."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from django.db import Error
from django.db.transaction import atomic

from django_plaxqueue.client.settling import encode_result
from django_plaxqueue.errors import ReceiptMismatch
from django_plaxqueue.store.db.database import is_conflict
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.settle import Outcome, settle
from django_plaxqueue.worker.attempt import Run
from django_plaxqueue.worker.failures import WorkerTrouble
from django_plaxqueue.worker.handlers import ON_SUCCESS
from django_plaxqueue.worker.progress import ProgressWriter
from django_plaxqueue.worker.shared import State


class RolledBack(Exception):
    """The run could not commit, for a reason that is not its handler's. It goes back free of charge."""


def run_atomically(run: Run, call: Callable[[], Any], progress: ProgressWriter) -> None:
    """The handler's writes and the ack commit together, or not at all."""
    address, action = run[0].route.address, ON_SUCCESS[run[0].handler.on_success]
    stage, started = "beginning", monotonic()
    refused: list[Outcome] = []
    try:
        ctids = leases.to_pin(address.using, [attempt.id for attempt in run])
        with atomic(address.using):
            if ctids:
                pinned = leases.pin(address, ctids, [Outcome(each.id, each.token) for each in run])
                for attempt in run:
                    attempt.set_pinned(attempt.id in pinned)
            stage = "running"
            result = encode_result(call())
            stage = "committing"
            if progress.postponed:
                progress.flush(run)
            seconds = monotonic() - started
            outcomes = [Outcome(each.id, each.token, seconds, result) for each in run if not each.settled]
            if ctids:
                leases.avoid_scans(address.using)
            changed = settle(address, action, outcomes)
            if refused := [outcome for outcome in outcomes if outcome.id not in changed]:
                raise ReceiptMismatch("The job was cancelled or lost its lease.")
    except BaseException as error:
        _after_rollback(run)
        if refused and "live" in leases.states(address, refused).values():
            raise ReceiptMismatch(
                "An atomic handler must settle its job through the job's own methods, such as job.ack()."
            ) from None
        if refused or (is_conflict(error) and stage != "running"):
            raise RolledBack from error
        # Above read committed, two jobs' locks on the queue's own table can fail any statement of either.
        if (stage == "beginning" and isinstance(error, Error)) or (is_conflict(error) and ctids):
            raise WorkerTrouble from error
        raise
    for attempt in run:
        attempt.set_pinned(False)
        attempt.end(action, Outcome(attempt.id, attempt.token), State.COMMITTED)


def _after_rollback(run: Run) -> None:
    pinned = [(attempt.id, attempt.token) for attempt in run if attempt.pinned]
    for attempt in run:
        attempt.set_settled(False)
        attempt.set_pinned(False)
    if pinned:
        # The row lock kept renewals out, and only a live lease takes the failure.
        with suppress(Error):
            leases.renew_claims(run[0].route.address.using, pinned, pinned)
