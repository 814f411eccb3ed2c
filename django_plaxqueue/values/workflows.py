"""The exceptions and records of workflows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

R_co = TypeVar("R_co", covariant=True)

MAX_STEPS = 10_000
MAX_CHILDREN = 1_000_000

#: The error_type of a child that was removed before its parent had its outcome.
DISCARDED = "discarded"


@dataclass(slots=True)
class Call(Generic[R_co]):
    """A task with its arguments, as workflow.call() makes it."""

    task: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    #: Those of the job_options() blocks in which it was made.
    options: Mapping[str, Any]


class Suspended(BaseException):
    """Ends a workflow's run, at a wait or because the job is no longer its own. It is no failure."""


@dataclass(frozen=True, slots=True)
class ChildFailure:
    """A child that ended dead, cancelled, expired or discarded."""

    #: Among the calls, from 0.
    position: int
    #: None outside a job, and for a child that a restore removed.
    id: int | None
    error: str
    error_type: str | None


class ChildFailed(Exception):
    """Children of a workflow failed. If the workflow does not catch it, it dies with no retry."""

    def __init__(self, message: str, failures: Sequence[ChildFailure] = ()) -> None:
        super().__init__(message)
        self.failures = failures


class ResultNotStored(TypeError):
    """A step's result is not JSON, or is too large. The step's work is done, so the job is not retried."""


CHILD_FAILED = f"{ChildFailed.__module__}.{ChildFailed.__qualname__}"
