"""One thread that reads and stores steps for all the jobs of a worker's process.

Requests that arrive while a statement is on its way share the next one, and so its commit. A job that only
takes steps needs no connection of its own.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.scalars import MAX_BATCH
from django_plaxqueue.worker.connection import WorkerConnection
from django_plaxqueue.worker.threads import start_thread

T = TypeVar("T")
R = TypeVar("R")
#: A function of the store that takes many items, and answers each. It must be safe to repeat.
Batched: TypeAlias = Callable[[Address, Sequence[T]], Sequence[R]]


class _Request:
    """A concurrent.futures.Future would do, but adds up to 10 µs to each call."""

    answer: Any = None
    error: Exception | None = None

    def __init__(self, function: Batched[Any, Any], address: Address, item: Any, done: Callable[[], object]):
        self.key, self.item, self.done = (function, address), item, done

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.answer


#: By database alias.
_queues: dict[str, SimpleQueue[_Request]] = {}
_starting = threading.Lock()


def call(function: Batched[T, R], address: Address, item: T) -> R:
    answered = threading.Lock()
    answered.acquire()
    _queue(address.using).put(request := _Request(function, address, item, answered.release))
    answered.acquire()
    return request.result()  # type: ignore[no-any-return]


async def acall(function: Batched[T, R], address: Address, item: T) -> R:
    loop, answered = asyncio.get_running_loop(), asyncio.Event()
    done = partial(loop.call_soon_threadsafe, answered.set)
    _queue(address.using).put(request := _Request(function, address, item, done))
    await answered.wait()
    return request.result()  # type: ignore[no-any-return]


def _queue(using: str) -> SimpleQueue[_Request]:
    if using not in _queues:
        with _starting:
            if using not in _queues:
                queue = SimpleQueue[_Request]()
                # In an empty context, or the thread would inherit that of the job which happened to start it.
                Context().run(start_thread, "steps", partial(_serve, using, queue))
                _queues[using] = queue
    return _queues[using]


def _serve(using: str, queue: SimpleQueue[_Request]) -> None:
    connection = WorkerConnection(using)
    while True:
        _answer([queue.get(), *(queue.get() for _ in range(min(queue.qsize(), MAX_BATCH)))], connection)


def _answer(requests: list[_Request], connection: WorkerConnection) -> None:
    groups = defaultdict(list)
    for request in requests:
        groups[request.key].append(request)
    for (function, address), group in groups.items():
        try:
            answers = connection.retry(function, address, [request.item for request in group])
            for request, answer in zip(group, answers, strict=True):
                request.answer = answer
        except Exception as error:
            for request in group:
                request.error = error
        for request in group:
            with suppress(RuntimeError):  # The caller's event loop has closed.
                request.done()
