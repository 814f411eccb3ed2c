"""Calling a task: its arguments and its return value, to and from their stored form."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ContextDecorator
from functools import lru_cache
from inspect import Parameter, Signature, iscoroutinefunction, unwrap
from typing import Any, TypeAlias

from django_plaxqueue.backend.framework import AnyResult, AnyTask, Task, TaskContext, normalize_json
from django_plaxqueue.task_tools import Arguments
from django_plaxqueue.values import typed
from django_plaxqueue.values.typed import Converter

logger = logging.getLogger("django_plaxqueue")

#: For each argument of a call: its position or keyword, its name in errors, and its converter.
Layout: TypeAlias = list[tuple[Any, str, Converter | None]]

_JSON_SCALARS = {str, int, float, bool, type(None)}

#: The code of the wrapper that transaction.atomic and other ContextDecorators add. It changes no arguments.
_PASS_THROUGH = ContextDecorator()(lambda: None).__code__


class Caller:
    """Knows one task's signature and annotations. Get one from caller_for()."""

    def __init__(self, task: AnyTask) -> None:
        self.task, function, kind = task, task.func, type(task)
        own_call, own_acall = kind.call is not Task.call, kind.acall is not Task.acall
        # Django's backends run every task through call(). So if a Task subclass overrides call() and not
        # acall(), even an async function goes through call().
        self.is_async = iscoroutinefunction(function) and (own_acall or not own_call)
        self._overridden = own_acall if self.is_async else own_call
        #: Whether call() and acall() need the TaskResult.
        self.needs_result = task.takes_context or self._overridden

        self._signature = typed.signature(function)
        parameters = list(self._signature.parameters.values())[1 if task.takes_context else 0 :]
        self._converters = {each.name: self._converter(each) for each in parameters}
        self._is_typed = any(self._converters.values())
        self._result = typed.result_converter(function, f"The return value of {task.name}()")
        # Any other decorator may add or remove arguments, so only its own signature can refuse a call.
        outermost = unwrap(function, stop=lambda each: getattr(each, "__code__", None) is not _PASS_THROUGH)
        self._accepted = None if self._overridden else typed.signature(outermost, follow_wrapped=False)
        # Binding is slow, and depends only on the number of positional arguments and on the keywords.
        self._check = lru_cache(maxsize=256)(self._check_call)
        self._layout = lru_cache(maxsize=256)(self._find_layout)

    def encode_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """The JSON form of a call. TypeError if it does not fit the signature or the annotations."""
        self._check(len(args), *kwargs)
        args, kwargs = list(args), dict(kwargs)
        for place, name, converter in self._layout(len(args), *kwargs):
            values: Any = args if isinstance(place, int) else kwargs
            if converter or type(values[place]) not in _JSON_SCALARS:
                values[place] = _encode(values[place], converter, f"Argument {name} of {self.task.name}()")
        return args, kwargs

    def decode_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if self._is_typed:
            args, kwargs = list(args), dict(kwargs)
            for place, _, converter in self._layout(len(args), *kwargs):
                if converter:
                    values: Any = args if type(place) is int else kwargs
                    values[place] = converter.decode(values[place])
        return args, kwargs

    def call(self, body: Mapping[str, Any], result: AnyResult | None = None) -> Any:
        """Run a job's body. For a task that `is_async`, this returns what has to be awaited."""
        args, kwargs = body["args"], body["kwargs"]
        if self._is_typed:
            args, kwargs = self.decode_arguments(args, kwargs)
        if not self.needs_result:
            return self.task.func(*args, **kwargs)
        assert result is not None
        if self.task.takes_context:
            args = [TaskContext(task_result=result), *args]
        return (result.task.acall if self.is_async else result.task.call)(*args, **kwargs)

    def encode_result(self, value: Any) -> Any:
        if value is None:
            return None
        return _encode(value, self._result, f"The return value of {self.task.name}()")

    def decode_result(self, stored: Any) -> Any:
        """A value that no longer fits is returned as it is stored, so that the result can still be read."""
        if stored is not None and self._result:
            try:
                return self._result.decode(stored)
            except TypeError as error:
                logger.warning("%s. It is returned as JSON.", error)
        return stored

    def _converter(self, parameter: Parameter) -> Converter | None:
        what = f"Argument {parameter.name} of {self.task.name}()"
        return typed.converter(self.task.func, parameter.annotation, what, optional=parameter.default is None)

    def _bind(self, signature: Signature, count: int, keywords: Sequence[str]) -> Mapping[str, Any]:
        """By parameter, the position or keyword of its argument. The context, if any, has position -1."""
        positions = range(-1 if self.task.takes_context else 0, count)
        return signature.bind(*positions, **{keyword: keyword for keyword in keywords}).arguments

    def _check_call(self, count: int, *keywords: str) -> None:
        try:
            if self._accepted:
                self._bind(self._accepted, count, keywords)
        except TypeError as error:
            raise TypeError(f"{self.task.name}() cannot be called like this: {error}") from None

    def _find_layout(self, count: int, *keywords: str) -> Layout:
        try:
            bound = self._bind(self._signature, count, keywords)
        except TypeError:  # A decorator changes the arguments, so positions tell nothing.
            by_position: Layout = [(position, str(position + 1), None) for position in range(count)]
            return by_position + [(keyword, keyword, self._converters.get(keyword)) for keyword in keywords]
        return [
            (place, place if isinstance(place, str) else name, self._converters.get(name))
            for name, places in bound.items()
            for place in (places if isinstance(places, tuple | dict) else [places])
            if place != -1
        ]


_callers: dict[tuple[type, Callable[..., Any], bool], Caller] = {}


def caller_for(task: AnyTask) -> Caller:
    """Made on first use, and not at declaration: an annotation may name something defined later."""
    key = type(task), task.func, task.takes_context
    if key not in _callers:
        _callers[key] = Caller(task)
    return _callers[key]


def _encode(value: Any, converter: Converter | None, what: str) -> Any:
    if converter:
        return converter.encode(value)
    try:
        return normalize_json(value)
    except TypeError as error:
        raise TypeError(f"{what} is not JSON. {error}. {typed.advice(value)}".strip()) from None
