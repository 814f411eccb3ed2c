"""Schedules as the site's code declares them."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, tzinfo
from importlib import import_module
from types import FrameType
from typing import Any, Literal

from django.http import HttpRequest
from django.utils.module_loading import autodiscover_modules

from django_plaxqueue import conf
from django_plaxqueue.client.job import ReceivedJob
from django_plaxqueue.client.queue import Queue, get_queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.values import bodies, job_options, messages, scalars
from django_plaxqueue.values import cron as timings
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.messages import Message

#: The options that a schedule can give a task. Its priority and attempts are the task's own.
TASK_OPTIONS = tuple(name for name in messages.SCHEDULE_OPTIONS if name in job_options.NAMES)


class OtherBackend(InvalidArgument):
    """The task's backend is not this package's, as is usual in a site's test settings."""


@dataclass(frozen=True, slots=True)
class Declaration:
    """The arguments of one call of schedule() or save_schedule(), not yet checked."""

    name: str
    module: str
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo | None
    queue: str | Queue | None
    body: Any
    task: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None
    missed: str
    overlap: bool
    options: dict[str, Any]

    def define(self) -> tuple[str, dict[str, Any]]:
        """Check the declaration. Return the alias that it belongs in, and its definition as JSON values."""
        scalars.name(self.name, "schedule")
        scalars.choice(self.missed, "missed", timings.MISSED)
        if not scalars.flag(self.overlap, "overlap") and self.missed == "all":
            raise InvalidArgument(
                "overlap=False would skip the slots that missed='all' asks for. "
                "To run every slot, one at a time, give the jobs a concurrency_key."
            )
        if (self.queue is None) == (self.task is None):
            raise InvalidArgument("Pass one of queue and task.")
        queue, message, fields = self._plain() if self.task is None else self._task()
        body = message.body if queue.codec is None else queue.codec.encode(message.body)
        row = messages.options(message) | fields
        if isinstance(row.get("expires"), datetime):
            raise InvalidArgument("A schedule's expires is a duration, which counts anew for each job.")
        row["body"] = bodies.encode(body, conf.settings().max_body_bytes)
        locator = queue.locator
        # An edit must tell the schedule's own options from those that task_options() gave.
        own = {"own_options": sorted(self.options)} if self.task is not None and self.options else {}
        return write_alias(locator.using), own | {
            "timing": asdict(timings.parse(self.cron, self.every, self.timezone)),
            "missed": self.missed,
            "overlap": self.overlap,
            "primitive_id": locator.id and str(locator.id),
            "group": locator.group,
            "primitive": locator.name,
            "queue": queue.name,
            "row": row,
            # Not in the row, since middleware adds to it each time that a job is sent.
            "meta": bodies.encode_meta({} if message.meta is None else message.meta),
        }

    def _plain(self) -> tuple[Queue, Message, dict[str, Any]]:
        if self.args or self.kwargs:
            raise InvalidArgument("args and kwargs are for a task. A queue takes body.")
        for option in self.options:
            scalars.choice(option, "An option for the job", messages.SCHEDULE_OPTIONS)
        queue = self.queue
        if not isinstance(queue, Queue):
            queue = get_queue(scalars.name(queue, "queue"))
        return queue, Message(self.body, **self.options), {}

    def _task(self) -> tuple[Queue, Message, dict[str, Any]]:
        if not hasattr(self.task, "get_backend"):
            raise InvalidArgument(f"task must be a function under @task, not {scalars.show(self.task)}.")
        refused = [name for name in self.options if name not in TASK_OPTIONS]
        if self.body is not None or refused or self.task.run_after is not None:
            raise InvalidArgument(
                f"A task takes args, kwargs, {', '.join(TASK_OPTIONS)}, "
                f"not {', '.join(refused) or 'body or run_after'}. "
                "Its other options come from @task, @task_options and using()."
            )
        backend = self.task.get_backend()
        if not hasattr(backend, "prepare_job"):
            raise OtherBackend(f"Its task uses {type(backend).__name__}, so it will never run.")
        if not isinstance(self.args, list | tuple) or not isinstance(self.kwargs, Mapping | None):
            raise InvalidArgument("args must be a list, and kwargs a dict.")
        return backend.prepare_job(self.task, self.args, self.kwargs or {}, **self.options)  # type: ignore[no-any-return]


declared: list[Declaration] = []
_closed = False


def load(imports: Sequence[str]) -> None:
    """Import the modules that declare handlers and schedules: each app's `queues`, and these."""
    autodiscover_modules("queues")
    for module in imports:
        import_module(module)


def close() -> None:
    """Refuse further declarations. A worker calls it once it has loaded the site's modules."""
    global _closed
    _closed = True


def _too_late(caller: FrameType | None) -> bool:
    """Whether the call comes from a request or a job, and not from a module that one of them imports."""
    while caller and caller.f_code.co_name != "<module>":
        call = inspect.getargvalues(caller)
        # isinstance() would evaluate lazy objects, such as request.user.
        if any(issubclass(type(call.locals.get(name)), HttpRequest | ReceivedJob) for name in call.args):
            return True
        caller = caller.f_back
    return _closed


def schedule(
    name: str,
    *,
    cron: str | None = None,
    every: Duration | None = None,
    timezone: str | tzinfo | None = None,
    queue: str | Queue | None = None,
    body: Any = None,
    task: Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    missed: Literal["one", "all", "none"] = "one",
    overlap: bool = True,
    **options: Any,
) -> None:
    """Declare a job for each slot of `cron` or `every`, sent to `queue` or enqueued as `task`.

    Call it in an app's `queues` module. It makes no query, and leaves mistakes to a system check.
    """
    caller = inspect.currentframe().f_back  # type: ignore[union-attr]
    if _too_late(caller):
        raise InvalidArgument(
            f"schedule({scalars.show(name)}) comes too late: workers read declarations only as they start. "
            "Declare it in an app's queues.py, or call save_schedule() to make one at run time."
        )
    module = caller.f_globals.get("__name__", "") if caller else ""
    declared.append(
        Declaration(
            name, module, cron, every, timezone, queue, body, task, args, kwargs, missed, overlap, options
        )
    )
