"""Sending."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec

from django_plaxqueue import conf
from django_plaxqueue.client.base import QueueBase
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.store.jobs import insert as store
from django_plaxqueue.store.jobs.insert import OnDuplicates, Sent
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.values import bodies, job_options, messages
from django_plaxqueue.values.bodies import Codec
from django_plaxqueue.values.messages import Message

P = ParamSpec("P")


def encode_meta(meta: dict[str, Any] | None) -> str | None:
    """A job's meta as JSON, with what the site's middleware adds."""
    if meta is None or isinstance(meta, dict):
        meta = dict(meta or ())
        for middleware in conf.settings().middleware:
            if hasattr(middleware, "on_send"):
                middleware.on_send(meta)
        if not meta:
            return None
    return bodies.encode_meta(meta)


def to_row(message: Message, codec: Codec | None = None, *, in_batch: bool = False) -> Row:
    """Check and encode a message."""
    settings = conf.settings()
    row = messages.options(message)
    body = message.body if codec is None else codec.encode(message.body)
    row["body"] = bodies.encode(body, settings.max_body_bytes, in_batch=in_batch)
    if (message.meta is not None or settings.middleware) and (meta := encode_meta(message.meta)):
        row["meta"] = meta
    return row


def _takes_arguments_of(
    source: Callable[P, Message],
) -> Callable[[Callable[..., Sent]], Callable[Concatenate["Sending", P], Sent]]:
    """Show type checkers and help() the options that a method passes on to Message."""

    def decorate(method: Any) -> Any:
        method.__signature__ = messages.signature(method, messages.OPTIONS)
        return method

    return decorate


class Sending(QueueBase):
    @_takes_arguments_of(Message)
    def send(self, body: Any, **options: Any) -> Sent:
        """Add a job, as part of the caller's transaction."""
        return self.send_rows([self.to_row(Message(body, **options))])[0]

    def send_batch(self, messages: Iterable[Message]) -> list[Sent]:
        """Add all of the messages or none. There is one result for each, in order."""
        if not isinstance(messages, Iterable):
            raise InvalidArgument("send_batch() takes an iterable of Message.")
        rows: list[Row] = []
        for message in messages:
            try:
                rows.append(self.to_row(message, in_batch=True))
            except PlaxQueueError as error:
                raise type(error)(f"Entry {len(rows)} of the batch: {error}") from None
        return self.send_rows(rows)

    asend = twin(send)
    asend_batch = twin(send_batch)

    def to_row(self, message: Message, *, in_batch: bool = False) -> Row:
        """Check and encode a message. Internal: tasks and schedules add their own fields to the row."""
        if not isinstance(message, Message):
            raise InvalidArgument(f"Expected a Message, not {type(message).__name__}: pass Message(body).")
        return to_row(job_options.apply(message), self.codec, in_batch=in_batch)

    def send_rows(self, rows: Sequence[Row], on_duplicates: OnDuplicates | None = None) -> list[Sent]:
        """Internal: every send passes through here."""
        return self.locator.call(self.name, lambda address: store.send(address, rows, on_duplicates))
