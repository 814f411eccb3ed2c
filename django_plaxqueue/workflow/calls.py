"""Apart from children.py, so that tasks.py can import it too."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

R_co = TypeVar("R_co", covariant=True)


@dataclass(slots=True)
class Call(Generic[R_co]):
    """A task with its arguments, as workflow.call() makes it."""

    task: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    #: Those of the job_options() blocks in which it was made.
    options: Mapping[str, Any]
