"""The queue client, put together from its parts."""

from django_plaxqueue.client.consuming import Consuming
from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.managing import Managing
from django_plaxqueue.client.sending import Sending
from django_plaxqueue.client.settling import Settling
from django_plaxqueue.client.taking import Taking
from django_plaxqueue.values.bodies import Codec


class Queue(Sending, Consuming, Taking, Settling, Managing):
    """A named queue in a primitive. It holds no connection, so any thread can use it."""


def get_queue(name: str, *, codec: Codec | None = None, using: str | None = None) -> Queue:
    """A queue of the default primitive. It makes no query, so it is safe at import time."""
    return Queue(Locator(using), name, codec)
