"""Running the site's code (signal receivers and log handlers) from inside the store."""

from collections.abc import Callable
from contextvars import ContextVar

#: A thread that must not be delayed, such as one that claims or settles for a worker, sets this to
#: a function that hands the call to another thread.
runner: ContextVar[Callable[[Callable[[], object]], object]] = ContextVar(
    "plaxqueue_runner", default=lambda function: function()
)


def run_site_code(function: Callable[[], object]) -> None:
    runner.get()(function)
