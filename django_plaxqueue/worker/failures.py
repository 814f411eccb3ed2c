"""What becomes of a job whose attempt failed: a retry, its death, or another try at no charge."""

import errno
import json
import logging
from collections.abc import Iterator

import psycopg
from django.db import connections

from django_plaxqueue.client.settling import describe
from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.store.jobs.settle import KEEP_RUN_AT, Action, Outcome
from django_plaxqueue.values import durations
from django_plaxqueue.values.records import WORKER_DIED
from django_plaxqueue.values.scalars import MAX_ERROR
from django_plaxqueue.values.workflows import ChildFailed, ResultNotStored, Suspended
from django_plaxqueue.worker import reporting
from django_plaxqueue.worker.handlers import Handler

#: How many of a job's attempts may be given back because the worker lacked something.
MAX_UNCHARGED = 10
#: A workflow would raise these again on every retry.
_FINAL = (ChildFailed, ResultNotStored)


class WorkerTrouble(Exception):
    """The worker, and not the job, is at fault. Its __cause__ is the error."""


class JobError(Exception):
    """Stands in a log record for an exception that is too large, or was raised in another process."""


def failure(using: str, handler: Handler, row: Row, error: BaseException) -> tuple[Action, Outcome]:
    """What to store for an attempt that raised. It may call the site's `backoff`."""
    action, attempts = action_after(using, handler, row, error), row[AT["attempts"]]
    if action == "release":
        return action, Outcome(row[AT["id"]], row[AT["token"]], in_workflow=True)
    outcome = Outcome(row[AT["id"]], row[AT["token"]], **describe(_cause(error)))
    if len(outcome.error or "") > MAX_ERROR - 10:
        outcome.exception = JobError(outcome.error)
    if action == "interrupt":
        outcome.delay = min((2 ** _uncharged(row) - 1) / 2, 60)
    elif action == "retry" and handler.backoff:
        try:
            outcome.delay = durations.seconds(handler.backoff(attempts), "The delay from backoff")
        except Exception as fault:
            message = "The backoff of job %s failed, so it gets the default one."
            reporting.log(logging.ERROR, message, outcome.id, exc_info=fault)
    return action, outcome


def action_after(using: str, handler: Handler, row: Row, error: BaseException) -> Action:
    if is_suspension(error):
        return "release"
    if isinstance(_cause(error), _FINAL):
        return "dead_letter"
    if _is_the_workers_fault(using, error) and _uncharged(row) < MAX_UNCHARGED:
        return "interrupt"
    attempts, most = row[AT["attempts"]], row[AT["max_attempts"]]
    spent = (most is not None and attempts >= most) or (
        handler.retries is not None and attempts - row[AT["lost"]] > handler.retries
    )
    return "dead_letter" if spent or not isinstance(_cause(error), handler.retry_on) else "retry"


def is_suspension(error: BaseException) -> bool:
    """Whether this only ends a workflow's run. A TaskGroup wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_suspension, error.exceptions))
    return isinstance(error, Suspended)


def crash(row: Row, exit_code: int | None, *, alone: bool) -> tuple[Action, Outcome]:
    """For a job whose process died. It is charged only if it ran alone, and next runs in its own process."""
    error = f"{WORKER_DIED}: its process ended with exit code {exit_code}"
    outcome = Outcome(row[AT["id"]], row[AT["token"]], delay=KEEP_RUN_AT, error=error, error_type=WORKER_DIED)
    return "lose" if alone else "interrupt", outcome


def timed_out(handler: Handler, detail: str = "") -> TimeoutError:
    return TimeoutError(f"The job ran past its timeout of {handler.timeout or 0:g}s.{detail}")


def _cause(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):  # As from a TaskGroup.
        return next((cause for cause in map(_cause, error.exceptions) if isinstance(cause, _FINAL)), error)
    return error.__cause__ if isinstance(error, WorkerTrouble) and error.__cause__ else error


def _uncharged(row: Row) -> int:
    """How many attempts in a row have been given back."""
    entries = json.loads(row[AT["errors"]] or "[]")
    return next((n for n, entry in enumerate(reversed(entries)) if entry.get("charged", True)), len(entries))


def _is_the_workers_fault(using: str, error: BaseException) -> bool:
    return any(
        isinstance(each, WorkerTrouble)
        or (isinstance(each, OSError) and each.errno in (errno.EMFILE, errno.ENFILE))
        or (isinstance(each, psycopg.OperationalError) and _could_not_connect(using, each))
        for each in _chain(error)
    )


def _could_not_connect(using: str, error: psycopg.OperationalError) -> bool:
    if error.pgconn is not None:
        return error.pgconn.db == str(connections[using].settings_dict["NAME"]).encode()
    # psycopg_pool need not be installed, so its error is known by name.
    return isinstance(error, psycopg.errors.ConnectionTimeout) or type(error).__name__ == "PoolTimeout"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # Causes can form a cycle.
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__
