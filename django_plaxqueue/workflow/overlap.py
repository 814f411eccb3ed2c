"""Keeps an async workflow's waits apart from the steps that run beside them, as under asyncio.gather().

A wait ends the run. A step that was under way then could not store its result, and would be repeated.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

#: How often a step or a wait that is held up looks again, in seconds.
DELAY = 0.005

#: The steps whose functions the present code is inside of.
_enclosing: ContextVar[tuple[object, ...]] = ContextVar("plaxqueue_steps", default=())


class Overlap:
    """A wait begins only when no step is under way, and no step begins during a wait."""

    def __init__(self) -> None:
        self._steps: set[object] = set()
        #: Steps that cannot end before a wait inside them does.
        self._waiting: list[object] = []
        self._waits = 0

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        while self._waits:
            await asyncio.sleep(DELAY)
        self._steps.add(step := object())
        previous = _enclosing.set((*_enclosing.get(), step))
        try:
            yield
        finally:
            self._steps.remove(step)
            _enclosing.reset(previous)

    @asynccontextmanager
    async def wait(self) -> AsyncIterator[None]:
        self._waiting += (enclosing := _enclosing.get())
        try:
            while self._steps.difference(self._waiting):
                await asyncio.sleep(DELAY)
            self._waits += 1
            try:
                yield
            finally:
                self._waits -= 1
        finally:
            for step in enclosing:
                self._waiting.remove(step)
