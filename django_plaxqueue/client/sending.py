"""Sending."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.client.base import QueueBase
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument, PlaxQueueError
from django_plaxqueue.store.jobs import insert as store
from django_plaxqueue.store.jobs.insert import Row, Sent
from django_plaxqueue.values import bodies, messages
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS, Message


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


class Sending(QueueBase):
    def send(
        self,
        body: Any,
        *,
        delay: Duration | None = None,
        run_at: datetime | None = None,
        priority: int = 0,
        max_attempts: int | None = DEFAULT_MAX_ATTEMPTS,
        idempotency_key: object = None,
        dedupe_key: object = None,
        concurrency_key: object = None,
        meta: dict[str, Any] | None = None,
    ) -> Sent:
        """Add a job, as part of the caller's transaction."""
        message = Message(
            body,
            delay=delay,
            run_at=run_at,
            priority=priority,
            max_attempts=max_attempts,
            idempotency_key=idempotency_key,
            dedupe_key=dedupe_key,
            concurrency_key=concurrency_key,
            meta=meta,
        )
        return self.send_rows([self.to_row(message)])[0]

    def send_batch(self, messages: Iterable[Message]) -> list[Sent]:
        """Add all of the messages or none. There is one result for each, in order."""
        if not isinstance(messages, Iterable):
            raise InvalidArgument("send_batch() takes an iterable of Message.")
        rows: list[Row] = []
        for message in messages:
            try:
                rows.append(self.to_row(message))
            except PlaxQueueError as error:
                raise type(error)(f"Entry {len(rows)} of the batch: {error}") from None
        return self.send_rows(rows)

    asend = twin(send)
    asend_batch = twin(send_batch)

    def to_row(self, message: Message) -> Row:
        """Check and encode a message. Internal: tasks and schedules add their own fields to the row."""
        if not isinstance(message, Message):
            raise InvalidArgument(f"Expected a Message, not {type(message).__name__}: pass Message(body).")
        settings = conf.settings()
        row = messages.options(message)
        body = message.body if self.codec is None else self.codec.encode(message.body)
        row["body"] = bodies.encode(body, settings.max_body_bytes)
        if (message.meta is not None or settings.middleware) and (meta := encode_meta(message.meta)):
            row["meta"] = meta
        return row

    def send_rows(self, rows: Sequence[Row]) -> list[Sent]:
        """Internal: every send passes through here."""
        return self.locator.call(self.name, lambda address: store.send(address, rows))
