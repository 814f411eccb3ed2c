"""A primitive's topics."""

from typing import Any, NamedTuple

from django_plaxqueue import conf
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.sending import encode_meta
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store import primitives
from django_plaxqueue.store import topics as store
from django_plaxqueue.store.jobs import insert
from django_plaxqueue.store.primitives import Place
from django_plaxqueue.store.topics import SubscriptionInfo
from django_plaxqueue.values import bodies, messages, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS, Message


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
        place = Place(*self._locator.resolve())
        primitives.by_id(*place)
        return store.subscriptions(place)

    def publish(
        self,
        topic: str,
        body: Any,
        *,
        delay: Duration | None = None,
        priority: int = 0,
        max_attempts: int | None = DEFAULT_MAX_ATTEMPTS,
        meta: dict[str, Any] | None = None,
    ) -> Published:
        """Send {"topic", "from", "body"} to each subscribed queue, as part of the caller's transaction."""
        scalars.name(topic, "topic")
        given = messages.options(Message(body, delay=delay, priority=priority, max_attempts=max_attempts))
        options = {**insert.DEFAULTS, "delay": 0.0, **given, "meta": encode_meta(meta)}
        text = bodies.encode(body, conf.settings().max_body_bytes)
        return self._locator.call(
            "", lambda at: Published(store.publish(Place(at.using, at.primitive), topic, text, options))
        )

    asubscribe = twin(subscribe)
    aunsubscribe = twin(unsubscribe)
    asubscriptions = twin(subscriptions)
    apublish = twin(publish)

    def _change(self, action: str, topic: str, queue: str) -> bool:
        names = scalars.name(topic, "topic"), scalars.name(queue, "queue")
        return store.change(Place(*self._locator.resolve()), action, *names)
