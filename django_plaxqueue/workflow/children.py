"""run() and gather(): child tasks, and waiting for them."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Literal, ParamSpec, Protocol, TypeVar, overload
from uuid import UUID, uuid4

from asgiref.sync import sync_to_async

from django_plaxqueue.errors import InvalidArgument, Paused
from django_plaxqueue.store.workflows import children
from django_plaxqueue.store.workflows.children import Gather
from django_plaxqueue.store.workflows.waits import Wait
from django_plaxqueue.values import job_options, scalars
from django_plaxqueue.values.workflows import Call, ChildFailed
from django_plaxqueue.workflow.context import Context, current, overlap, step_name
from django_plaxqueue.workflow.outcomes import Outcomes

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Task(Protocol, Generic[P, R_co]):
    """A function under @task, of Django's framework or of its backport."""

    def call(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


@overload
def call(task: Task[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...
@overload
def call(task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...
def call(task: Any, /, *args: Any, **kwargs: Any) -> Call[Any]:
    """One child for gather(). Nothing is enqueued until then."""
    if not hasattr(task, "get_backend"):
        raise InvalidArgument(
            f"A child is a function under @task, not {scalars.show(task)}. For a plain function, use step()."
        )
    return Call(task, args, kwargs, job_options.current())


@overload
def run(name: str, task: Task[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
@overload
def run(name: str, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
def run(name: str, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Enqueue a child, wait until it has ended, and return its return value or raise ChildFailed."""
    return gather(name, [call(task, *args, **kwargs)])[0]


@overload
def gather(
    name: str, calls: Iterable[Call[R]], *, return_exceptions: Literal[False] = False
) -> Sequence[R]: ...
@overload
def gather(name: str, calls: Iterable[Call[R]], *, return_exceptions: bool) -> Sequence[R | ChildFailed]: ...
def gather(name: str, calls: Iterable[Call[Any]], *, return_exceptions: bool = False) -> Sequence[Any]:
    """Enqueue children, wait until all have ended, and return their return values in order.

    If any failed it raises ChildFailed or, with `return_exceptions`, has one in the place of each.
    """
    return _gather(name, calls, return_exceptions, on_loop=False)


@overload
async def arun(
    name: str, task: Task[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
) -> R: ...
@overload
async def arun(name: str, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
async def arun(name: str, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As run()."""
    return (await agather(name, [call(task, *args, **kwargs)]))[0]


@overload
async def agather(
    name: str, calls: Iterable[Call[R]], *, return_exceptions: Literal[False] = False
) -> Sequence[R]: ...
@overload
async def agather(
    name: str, calls: Iterable[Call[R]], *, return_exceptions: bool
) -> Sequence[R | ChildFailed]: ...
async def agather(name: str, calls: Iterable[Call[Any]], *, return_exceptions: bool = False) -> Sequence[Any]:
    """As gather(). `calls` is iterated in a thread, so it may use the ORM."""
    async with overlap().wait():
        return await sync_to_async(_gather)(name, calls, return_exceptions, on_loop=True)


def _gather(
    name: str, calls: Iterable[Call[Any]], return_exceptions: bool, *, on_loop: bool
) -> Sequence[Any]:
    name = step_name(name)
    scalars.flag(return_exceptions, "return_exceptions")
    if not isinstance(calls, Iterable):
        raise InvalidArgument(f"gather() takes an iterable of workflow.call(), not {scalars.show(calls)}.")
    # Imported late, since a handler can be a workflow on a site that has no Tasks framework.
    from django_plaxqueue.workflow import tasks

    if (context := current()) is None:
        return Outcomes.inline(name, tasks.run_inline(calls), tasks.decoder).results(return_exceptions)
    if (stored := context.begin(name, "children")) is None:
        try:
            context.wait_after(partial(_enqueue, context, name, partial(tasks.enqueue, context, calls)))
        except Paused:
            context.hand_back("1s")
        return []
    if stored.gather_id is None:
        return []
    step = Gather(context.attempt.id, name, stored.gather_id, stored.size)
    failed = stored.failed if stored.finished else _collect(context, step)
    outcomes = Outcomes.stored(context, step, failed, stored.result, tasks.decoder)
    if on_loop and not context.batched:
        outcomes.read_all()  # Now, since the event loop could not use this thread's connection later.
    return outcomes.results(return_exceptions)


def _enqueue(context: Context, name: str, enqueue: Callable[[UUID], int]) -> Wait | None:
    if size := enqueue(gather_id := uuid4()):
        return Wait(name, "children", gather_id=gather_id, size=size)
    context.save_here(context.to_save(name, "children"))
    return None


def _collect(context: Context, step: Gather) -> int:
    """Finish the step and return how many children failed, or wait again if one is unfinished."""
    failed = 0

    def collect() -> Wait | None:
        nonlocal failed
        unfinished, failed = children.collect(context.address, step)
        if unfinished:
            return Wait(step.name, "children", size=step.size, ended=step.size - unfinished)
        context.save_here(context.to_save(step.name, "children", failed=failed))
        return None

    context.wait_after(collect)
    return failed
