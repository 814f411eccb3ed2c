"""A job before it is sent."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.scalars import PRIORITIES

DEFAULT_MAX_ATTEMPTS = 10


@dataclass(slots=True)
class Message:
    """One entry of send_batch(), with the options of send()."""

    body: Any
    _: KW_ONLY
    delay: Duration | None = None
    run_at: datetime | None = None
    priority: int = 0
    max_attempts: int | None = DEFAULT_MAX_ATTEMPTS
    idempotency_key: object = None
    dedupe_key: object = None
    concurrency_key: object = None
    meta: dict[str, Any] | None = None


def options(message: Message) -> dict[str, Any]:
    """The checked options that differ from the defaults, by column. Body and meta are left out."""
    found: dict[str, Any] = {}
    if message.delay is not None:
        if message.run_at is not None:
            raise InvalidArgument("Pass delay or run_at, not both.")
        found["delay"] = durations.seconds(message.delay, "delay")
    elif message.run_at is not None:
        found["run_at"] = scalars.instant(message.run_at, "run_at")
    if message.priority != 0 or type(message.priority) is not int:
        found["priority"] = scalars.whole(message.priority, "priority", PRIORITIES[0], PRIORITIES[-1])
    if message.max_attempts is None:
        found["max_attempts"] = None
    elif message.max_attempts != DEFAULT_MAX_ATTEMPTS or type(message.max_attempts) is not int:
        found["max_attempts"] = scalars.whole(message.max_attempts, "max_attempts", 1)
    if message.idempotency_key is not None:
        if message.dedupe_key is not None:
            raise InvalidArgument("Pass idempotency_key or dedupe_key, not both.")
        found["idempotency_key"] = scalars.key(message.idempotency_key, "idempotency_key")
    elif message.dedupe_key is not None:
        found["dedupe_key"] = scalars.key(message.dedupe_key, "dedupe_key")
    if message.concurrency_key is not None:
        found["concurrency_key"] = scalars.key(message.concurrency_key, "concurrency_key")
    return found
