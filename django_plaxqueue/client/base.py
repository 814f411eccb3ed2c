"""What every part of the queue client has."""

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import scalars
from django_plaxqueue.values.bodies import Codec


class QueueBase:
    def __init__(self, locator: Locator, name: str, codec: Codec | None = None) -> None:
        if codec is not None and not all(callable(getattr(codec, m, None)) for m in ("encode", "decode")):
            raise InvalidArgument("A codec needs the methods encode(value) and decode(json_value).")
        self.locator, self.name, self.codec = locator, scalars.name(name, "queue"), codec

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    def _address(self) -> Address:
        return self.locator.address(self.name)
