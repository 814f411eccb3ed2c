"""A primitive's topics."""

from typing import Any, NamedTuple

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.sending import to_row
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store import topics as store
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.statements import EVERY_QUEUE
from django_plaxqueue.store.topics import SubscriptionInfo
from django_plaxqueue.values import job_options, messages, scalars
from django_plaxqueue.values.messages import PUBLISH_OPTIONS, Message


class Published(NamedTuple):
    #: How many queues got a copy.
    delivered: int


class Topics:
    """Topic names are shared by all groups of one database."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator

    def subscribe(self, topic: str, queue: str) -> bool:
        """Have a queue of this primitive get what is published from now on. False if it already does."""
        return self._change("subscribe", topic, queue)

    def unsubscribe(self, topic: str, queue: str) -> bool:
        """False if the queue was not subscribed."""
        return self._change("unsubscribe", topic, queue)

    def subscriptions(self) -> list[SubscriptionInfo]:
        """Those of this primitive, by topic and queue."""
        return store.subscriptions(self._locator.address())

    def publish(self, topic: str, body: Any, **options: Any) -> Published:
        """Send {"topic", "from", "body"} to each subscribed queue, as part of the caller's transaction."""
        for name in options:
            if name not in PUBLISH_OPTIONS:
                raise TypeError(f"publish() has no option {name!r}. It takes {', '.join(PUBLISH_OPTIONS)}.")
        scalars.name(topic, "topic")
        message = job_options.apply(Message(body, **options))
        supported = {name: getattr(message, name) for name in PUBLISH_OPTIONS}
        return self.publish_row(topic, to_row(Message(body, **supported)))

    publish.__signature__ = messages.signature(publish, PUBLISH_OPTIONS)  # type: ignore[attr-defined]

    def publish_row(self, topic: str, row: Row) -> Published:
        """Internal: every publish passes through here."""
        return Published(self._locator.call(EVERY_QUEUE, lambda address: store.publish(address, topic, row)))

    asubscribe = twin(subscribe)
    aunsubscribe = twin(unsubscribe)
    asubscriptions = twin(subscriptions)
    apublish = twin(publish)

    def _change(self, action: str, topic: str, queue: str) -> bool:
        names = scalars.name(topic, "topic"), scalars.name(queue, "queue")
        return store.change(self._locator.address(), action, *names)
