"""A job before it is sent, and the options of a send.

Each option is declared once, as a field of Message. The client, the store and the interfaces read OPTIONS.
"""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import datetime
from itertools import compress
from operator import attrgetter, is_not
from typing import Any, Literal, TypeAlias

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import durations, scalars, tenants
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.scalars import MAX_INT, PRIORITIES

DEFAULT_MAX_ATTEMPTS = 10
MAX_DELAY_ALONE = "max_delay limits how long a debounced job is put off: pass debounce_key too."

#: The type of an option's value. An interface that can parse each kind supports every option.
Kind: TypeAlias = Literal["duration", "time", "deadline", "integer", "key", "object"]


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    default: Any
    kind: Kind
    #: A description that is true in every interface.
    help: str
    #: The least and the greatest value of an integer.
    bounds: tuple[int, int] = (1, MAX_INT)
    #: Whether it takes None.
    nullable: bool = True
    #: A job takes at most one option of a group.
    group: str | None = None
    #: Whether publish() takes it, and whether a schedule does.
    publish: bool = False
    schedule: bool = False
    #: A stricter check than that of its kind.
    rule: Callable[[Any], Any] | None = None

    def check(self, value: Any) -> Any:
        """The value as it is stored. An object is checked when it is encoded."""
        if self.kind == "object" or (value is None and self.nullable):
            return value
        if self.kind == "integer":
            return scalars.whole(value, self.name, *self.bounds)
        return self.rule(value) if self.rule else _CHECKS[self.kind](value, self.name)


def deadline(value: object, what: str) -> float | datetime:
    """A duration in seconds, or a time. As text, a time is ISO 8601."""
    if isinstance(value, str) and re.match("[0-9]{4}-", value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise InvalidArgument(
                f"{what} must be a duration, or a time such as 2030-01-31T09:00Z, not {scalars.show(value)}."
            ) from None
    if isinstance(value, datetime):
        return scalars.instant(value, what)
    return durations.seconds(value, what, positive=True)


_CHECKS: dict[Kind, Callable[[Any, str], Any]] = {
    "duration": durations.seconds,
    "time": scalars.instant,
    "deadline": deadline,
    "key": scalars.key,
}


def _option(kind: Kind, help: str, **more: Any) -> dict[str, Any]:
    return {"kind": kind, "help": help, **more}


@dataclass(slots=True)
class Message:
    """One entry of send_batch(), with the options of send()."""

    body: Any
    _: KW_ONLY
    delay: Duration | None = field(
        default=None,
        metadata=_option("duration", "Hide the job for this long.", group="start", publish=True),
    )
    run_at: datetime | None = field(
        default=None,
        metadata=_option("time", "Hide the job until this time. Not together with delay.", group="start"),
    )
    expires: Duration | datetime | None = field(
        default=None,
        metadata=_option(
            "deadline",
            "Start no attempt after this time, or this long after the job first comes due: it goes dead.",
            publish=True,
            schedule=True,
        ),
    )
    priority: int = field(
        default=0,
        metadata=_option(
            "integer",
            "Higher goes first.",
            bounds=(PRIORITIES[0], PRIORITIES[-1]),
            nullable=False,
            publish=True,
            schedule=True,
        ),
    )
    max_attempts: int | None = field(
        default=DEFAULT_MAX_ATTEMPTS,
        metadata=_option(
            "integer", "The job goes dead when this many deliveries have failed.", publish=True, schedule=True
        ),
    )
    idempotency_key: object = field(
        default=None,
        metadata=_option(
            "key",
            "Your own id for the job. Sending it again adds nothing while the queue keeps the job.",
            group="duplicates",
        ),
    )
    dedupe_key: object = field(
        default=None,
        metadata=_option(
            "key",
            "Add nothing while a job with this key is ready or leased. Not together with idempotency_key.",
            group="duplicates",
            schedule=True,
        ),
    )
    debounce_key: object = field(
        default=None,
        metadata=_option(
            "key",
            "While a job with this key has not started, replace its body and put it off by delay. "
            "Not together with idempotency_key or dedupe_key.",
            group="duplicates",
        ),
    )
    max_delay: Duration | None = field(
        default=None,
        metadata=_option("duration", "With debounce_key: the longest that the job is put off in all."),
    )
    concurrency_key: object = field(
        default=None,
        metadata=_option(
            "key", "Jobs that share this key are delivered one at a time, in order.", schedule=True
        ),
    )
    tenant: object = field(
        default=None,
        metadata=_option(
            "key",
            "Whose job this is. Tenants take turns, and each can have limits.",
            rule=tenants.name,
            publish=True,
            schedule=True,
        ),
    )
    meta: dict[str, Any] | None = field(
        default=None,
        metadata=_option(
            "object",
            "A small object that travels beside the body, such as a trace id.",
            publish=True,
            schedule=True,
        ),
    )


OPTIONS = {
    each.name: Option(each.name, each.default, **each.metadata) for each in fields(Message) if each.metadata
}
PUBLISH_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.publish)
SCHEDULE_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.schedule)
KEY_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.kind == "key")
#: The sets of options that exclude each other.
ALTERNATIVES = tuple(
    frozenset(name for name, option in OPTIONS.items() if option.group == group)
    for group in dict.fromkeys(option.group for option in OPTIONS.values() if option.group)
)

_SCALARS = tuple(name for name, option in OPTIONS.items() if option.kind != "object")
_DEFAULTS = tuple(OPTIONS[name].default for name in _SCALARS)
_scalars_of = attrgetter(*_SCALARS)


def options(message: Message) -> dict[str, Any]:
    """The checked options that differ from the defaults, by name. Body and meta are left out."""
    values = _scalars_of(message)
    # Most entries of a batch set none. The types are compared too, since False == 0.
    if values == _DEFAULTS and type(message.priority) is type(message.max_attempts) is int:
        return {}
    found: dict[str, Any] = {}
    for name, value in compress(zip(_SCALARS, values, strict=True), map(is_not, values, _DEFAULTS)):
        found[name] = OPTIONS[name].check(value)
    if len(found) > 1:
        refuse_alternatives(found)
        expires = found.get("expires")
        if isinstance(expires, datetime) and "run_at" in found and expires <= found["run_at"]:
            raise InvalidArgument("expires must be later than run_at, or the job could never start.")
    if "max_delay" in found and "debounce_key" not in found:
        raise InvalidArgument(MAX_DELAY_ALONE)
    return found


def refuse_alternatives(names: Iterable[str]) -> None:
    """Raise if two of these options exclude each other."""
    chosen: dict[str, str] = {}
    for name in names:
        if (group := OPTIONS[name].group) and chosen.setdefault(group, name) != name:
            raise InvalidArgument(f"Pass {chosen[group]} or {name}, not both.")


def signature(function: Callable[..., Any], names: Iterable[str]) -> inspect.Signature:
    """A function's signature, with these options spelled out in place of its **options."""
    own, declared = inspect.signature(function), inspect.signature(Message).parameters
    named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
    return own.replace(parameters=[*named, *(declared[name] for name in names)])
