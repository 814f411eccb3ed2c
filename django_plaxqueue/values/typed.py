"""Typed values: an annotation says how a value becomes plain JSON, and how it comes back."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from django.db.models import Model, QuerySet

_SCALARS = (UUID, Decimal, date, time, timedelta, Enum)
_CONTAINERS = (list, dict, tuple, set, frozenset, Sequence, Mapping, Collection, Set)
_WRAPPERS = (Union, UnionType, Annotated)


class Converter:
    """Converts the values of one annotation. `what` names the value in errors, which are TypeErrors."""

    def __init__(self, annotation: Any, what: str) -> None:
        import msgspec  # Imported late: a site with no typed values saves 2 MB in each process.

        self._msgspec, self._what = msgspec, what
        self._dump, self._load = msgspec.json.Encoder().encode, msgspec.json.Decoder(annotation).decode

    def encode(self, value: Any) -> Any:
        """The JSON form of a value. A value that is in that form already is accepted too."""
        try:
            plain = self._msgspec.to_builtins(value, str_keys=True, enc_hook=_as_base_type)
        except TypeError as error:
            raise TypeError(f"{self._what} cannot be stored. {error}") from None
        self.decode(plain)
        return plain

    def decode(self, plain: Any) -> Any:
        try:
            # Quicker than msgspec.convert(), which works through the annotation on every call.
            return self._load(self._dump(plain))
        except self._msgspec.ValidationError as error:
            raise TypeError(f"{self._what} does not fit its annotation: {error}") from None


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """A signature, also where an annotation names something that only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        read = partial(inspect.signature, function, follow_wrapped=follow_wrapped)
        try:
            return read(annotation_format=Format.FORWARDREF)  # Unlike text, it keeps local names.
        except Exception:  # One annotation raised as it was evaluated, which must not affect the others.
            return read(annotation_format=Format.STRING)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def converter(
    function: Callable[..., Any], annotation: Any, what: str, *, optional: bool = False
) -> Converter | None:
    """For one annotation of a function's signature. None if it names no type that needs converting."""
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    # Resolving runs the site's code, so it can raise anything. Such an annotation counts as none, and so
    # does one that msgspec could not read back, such as `UUID | str`.
    try:
        # One at a time, so that a name that cannot be resolved affects no other parameter.
        resolved = get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), namespace)["it"]
        if _needs_converting(resolved):
            return Converter(resolved | None if optional else resolved, what)
    except Exception as error:
        if isinstance(error, ImportError) and error.name == "msgspec":
            raise  # Otherwise the task would silently get its arguments unconverted.
    return None


def result_converter(function: Callable[..., Any], what: str) -> Converter | None:
    return converter(function, signature(function).return_annotation, what)


def advice(value: object) -> str:
    """What to do about a value that has no converter, and is not JSON or holds something that is not."""
    if isinstance(value, Model):
        return f"Pass the {type(value).__name__}'s pk in place of the instance."
    if isinstance(value, QuerySet):
        return "Pass a list of pks in place of the queryset."
    if isinstance(value, Enum) and {type(each.value) for each in type(value)} not in ({str}, {int}):
        return "An enum's values must be all text or all integers. Pass the member's name."
    if isinstance(value, _SCALARS) or is_dataclass(value):
        return (
            f"To pass a {type(value).__name__}, annotate it with that type, which must be imported "
            "at run time and not be in a union with str."
        )
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    return next(filter(None, map(advice, value)), "") if isinstance(value, list | tuple | set) else ""


def _needs_converting(annotation: Any, aliases_seen: tuple[Any, ...] = ()) -> bool:
    if hasattr(annotation, "__supertype__"):  # NewType
        return _needs_converting(annotation.__supertype__, aliases_seen)
    if hasattr(annotation, "__value__"):  # A `type` statement, which may refer to itself.
        seen = (*aliases_seen, annotation)
        return annotation not in aliases_seen and _needs_converting(annotation.__value__, seen)
    origin = get_origin(annotation) or annotation
    if origin in _CONTAINERS or origin in _WRAPPERS:
        return any(_needs_converting(each, aliases_seen) for each in get_args(annotation))
    return isinstance(origin, type) and (issubclass(origin, _SCALARS) or is_dataclass(origin))


def _as_base_type(value: object) -> object:
    """msgspec leaves subclasses to us, such as Django's SafeString and the datetimes of freezegun."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"Unsupported type: {type(value)}. {advice(value)}".strip())
