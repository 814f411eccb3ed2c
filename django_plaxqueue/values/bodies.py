"""JSON as it is stored: compact, UTF-8, bounded in size and depth."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from django_plaxqueue.errors import BodyTooLarge, InvalidArgument

MAX_DEPTH = 100
MAX_META_BYTES = 4096


class Codec(Protocol):
    """Turns a site's own values into JSON values and back."""

    def encode(self, value: Any, /) -> Any: ...

    def decode(self, json_value: Any, /) -> Any: ...


_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_EXACT_SCALARS = frozenset({str, int, bool, type(None)})


def encode(value: object, limit: int, what: str = "body", *, in_batch: bool = False) -> str:
    """A value `in_batch` gets the same text sooner, at the price of importing msgspec."""
    try:
        text = _batch_dumps()(value) if in_batch else _dumps(value)
        size = len(text) if text.isascii() else len(text.encode())
    except RecursionError:
        raise _too_deep(what) from None
    except UnicodeEncodeError:
        raise InvalidArgument(f"The {what} holds a lone surrogate: pass valid Unicode text.") from None
    except TypeError as error:
        raise InvalidArgument(
            f"The {what} is not JSON ({error}). Pass plain values, such as a model's pk, "
            "or give get_queue() a codec."
        ) from None
    except ValueError as error:
        raise InvalidArgument(
            f"The {what} is not JSON ({error}). Pass None or text in place of NaN, infinity, "
            "a cycle or a number of thousands of digits."
        ) from None
    if size > limit:
        raise BodyTooLarge(
            f"The {what} is {size} bytes as JSON, and the limit is {limit}. "
            "Store the data elsewhere and pass its id."
        )
    # Counting brackets is far cheaper than walking, and settles nearly every body.
    if size > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise _too_deep(what)
    return text


def encode_meta(meta: object) -> str:
    if not isinstance(meta, dict):
        raise InvalidArgument(f"meta must be a dict, not {type(meta).__name__}.")
    return encode(meta, MAX_META_BYTES, "meta")


def decode(text: str, what: str = "body") -> Any:
    """JSON that a person typed or a file held."""
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise InvalidArgument(f"The {what} is not valid JSON: {error}.") from None


@cache
def _batch_dumps() -> Callable[[object], str]:
    import msgspec  # Only now: a process that sends no batches saves 2 MB.

    to_bytes = msgspec.json.Encoder().encode

    def dumps(value: object) -> str:
        try:
            if _is_plain(value):
                return to_bytes(value).decode()
        except (RecursionError, ValueError):
            pass  # json says what is wrong.
        return _dumps(value)

    return dumps


def _is_plain(value: Any) -> bool:
    """Whether msgspec writes the value as json does. It would accept a set, and turn NaN into null."""
    kind = type(value)
    if kind is dict:
        for key in value:
            if type(key) is not str:
                return False
        value = value.values()
    elif kind is float:
        return bool(1e-4 <= abs(value) < 1e16 or value == 0)  # The two spell exponents differently.
    elif kind is not list and kind is not tuple:
        return kind in _EXACT_SCALARS
    for item in value:  # noqa: SIM110  (all() takes twice as long.)
        if type(item) not in _EXACT_SCALARS and not _is_plain(item):
            return False
    return True


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list | tuple)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def _too_deep(what: str) -> InvalidArgument:
    return InvalidArgument(f"The {what} is nested more than {MAX_DEPTH} levels deep.")
